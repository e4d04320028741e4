"""Decides, once, everything that depends on a whole image or on several."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from lowlight_ext.engine import running
from lowlight_ext.image.axes import Layout, Source, check_image, find_layout
from lowlight_ext.image.ranges import Range, dtype_white, widened
from lowlight_ext.methods import automatic, load_method
from lowlight_ext.methods.messages import Experiment
from lowlight_ext.networks.store import stored_name
from lowlight_ext.options import Options
from lowlight_ext.pipeline import sampling
from lowlight_ext.pipeline.layouts import Input, neighbours_used, settled
from lowlight_ext.pipeline.recipe import Recipe

__all__ = ["Input", "choose_model", "make_recipe"]


def choose_model(image: Source, layout: Layout) -> str:
    """Return the model that "auto" means for this image."""
    return automatic(layout, lambda: sampling.sample(image, layout, 1, most=12))


def make_recipe(
    images: Iterable[Input], count: int, options: Options, device: torch.device
) -> Recipe:
    """Make one recipe for `count` images. Each is finished with before the next is asked for."""
    analysis = None
    for image, known in images:
        check_image(image)
        named = options.model != "auto"
        layout = known or find_layout(image, options.channel_axis, model_named=named)
        analysis = analysis or _Analysis(image, layout, known is not None, count, options, device)
        analysis.add(image, layout)
    if analysis is None:
        raise ValueError("image is an empty list: pass at least one image")
    with running(device):
        return analysis.recipe()


class _Analysis:
    def __init__(
        self,
        first: Source,
        layout: Layout,
        known: bool,
        count: int,
        options: Options,
        device: torch.device,
    ) -> None:
        chosen = options.model == "auto"
        # With "auto", a colour image must not be analysed together with three stains.
        self.colour_needed = layout.colour if chosen else None
        name = choose_model(first, layout) if chosen else options.model
        self.method = load_method(name, device)
        self.rgba = first.dtype == np.uint8 and (chosen or options.channel_axis == "auto")
        self.layout = settled(layout, self.method, options.stack_axis, rgba=self.rgba)
        # Counted from the end, axes also fit a stack of such images.
        channel, stack = options.channel_axis, options.stack_axis
        if known or isinstance(channel, int):
            channel = None if layout.channel is None else layout.channel - len(layout.shape)
        if isinstance(stack, int):
            if not -len(layout.shape) <= stack < len(layout.shape):
                raise ValueError(f"stack_axis={stack} does not fit shape {layout.shape}")
            stack = stack % len(layout.shape) - len(layout.shape)
        options = replace(options, model=stored_name(name), channel_axis=channel, stack_axis=stack)

        channels = self.layout.channels
        if not isinstance(options.in_range, str) and len(options.in_range) not in (1, channels):
            raise ValueError(
                f"in_range has {len(options.in_range)} pairs for {channels} channels: pass one "
                "pair, or one for each channel"
            )
        size = 3 if self.layout.colour else 1
        groups = [slice(start, start + size) for start in range(0, channels, size)]
        self.experiment = Experiment(count, first.dtype, groups, options)
        self.analyser = self.method.analyser(self.experiment)
        self.extremes = np.array([[np.inf, -np.inf]] * channels)
        self.neighbours = (0, "")

    def add(self, image: Source, layout: Layout) -> None:
        options, dtype = self.experiment.options, self.experiment.dtype
        alike = self.colour_needed in (None, layout.colour)
        layout = settled(layout, self.method, options.stack_axis, rgba=self.rgba)
        if layout.channels != self.layout.channels or not alike:
            raise ValueError(
                f"one recipe needs images with the same channels, but shapes {self.layout.shape} "
                f"and {layout.shape} differ in theirs: pass each kind on its own"
            )
        nominal = options.in_range == "auto" and self.method.white_from_dtype
        if (nominal or options.in_range == "dtype") and dtype_white(image.dtype) != dtype_white(
            dtype
        ):
            raise ValueError(
                f"one recipe cannot span {dtype} and {image.dtype} images, whose whites "
                "differ: convert them to one dtype, or pass in_range"
            )
        self.neighbours = max(self.neighbours, neighbours_used(layout, self.method, options))
        most = self.method.most_cells, self.method.most_pixels
        for cell in sampling.sample(image, layout, self.experiment.count, *most):
            # Not round the reading, for which dask's threads may need the device.
            with running(self.method.device):
                self.analyser.add(cell)
        if options.in_range == "image":
            self._add_extremes(image, layout)

    def recipe(self) -> Recipe:
        options, findings = self.experiment.options, self.analyser.findings(self._asked_ranges())
        return Recipe(
            options,
            self.method.name,
            self.method.network.digest,
            self.experiment.dtype.name,
            self.layout.colour,
            tuple(limits for each in findings for limits in each.ranges),
            tuple(each.noise for each in findings for _ in each.ranges),
            tuple(each.parameters for each in findings),
            0.0 if options.keeps_tones else float(np.mean([each.clipped for each in findings])),
            compressed=float(np.mean([each.compressed for each in findings])),
            neighbours=self.neighbours[0],
            neighbours_along=self.neighbours[1],
        )

    def _add_extremes(self, image: Source, layout: Layout) -> None:
        for batch in sampling.everything(image, layout):
            for channels in self.experiment.groups:
                values, (lowest, highest) = batch[:, channels], self.extremes[channels.start]
                values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
                if values.size:
                    self.extremes[channels] = min(lowest, values.min()), max(highest, values.max())

    def _asked_ranges(self) -> Sequence[Range] | None:
        asked, channels = self.experiment.options.in_range, self.layout.channels
        if asked == "auto":
            return None
        if asked == "dtype":
            return [(0.0, dtype_white(self.experiment.dtype))] * channels
        if isinstance(asked, str):
            return [
                widened(low, high) if low <= high else (0.0, 1.0) for low, high in self.extremes
            ]
        return asked * (channels // len(asked))
