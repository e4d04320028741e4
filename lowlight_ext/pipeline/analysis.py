"""Decides, once, everything that depends on a whole image or on several."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.engine import running
from lowlight_ext.image.axes import Layout, Source, axis_named, check_image, find_layout
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, dtype_white, widened
from lowlight_ext.methods import Method, load_method
from lowlight_ext.methods.messages import Experiment
from lowlight_ext.networks.store import stored_name
from lowlight_ext.options import Options
from lowlight_ext.pipeline import colours, sampling, trial
from lowlight_ext.pipeline.choice import choose_model, evidence_in, model_for
from lowlight_ext.pipeline.layouts import Help, Input, help_used, settled
from lowlight_ext.pipeline.recipe import Recipe

__all__ = ["Analysis", "Input", "Sample", "Sampler", "make_recipe", "model_for_all"]


def make_recipe(
    images: Iterable[Input],
    count: int,
    options: Options,
    device: torch.device,
    model: str = "",
    *,
    tried: bool = False,
) -> Recipe:
    """Make one recipe for `count` images. Each is finished with before the next is asked for.

    `model` is what "auto" means for them, if that has been decided. A recipe that is `tried` says
    how much it removes.
    """
    analysis = None
    for image in images:
        analysis = analysis or Analysis(image, count, options, device, model)
        analysis.add(analysis.sampler(image))
    if analysis is None:
        raise ValueError("image is an empty list: pass at least one image")
    recipe, cell = analysis.recipe(), analysis.middle
    return trial.tried(recipe, cell, str(device)) if tried and cell else recipe


class Sample(NamedTuple):
    """All that an analysis takes from one image."""

    layout: Layout
    """As the image has it, before the method has a say."""
    dtype: np.dtype[Any]
    cells: Iterable[Cell]
    extremes: NDArray[np.float64] | None
    """The lowest and highest value of each channel, if the range is to be the image's."""


@dataclass(frozen=True)
class Sampler:
    """Reads samples for an analysis, also on another thread or in another process."""

    model: str
    device: torch.device
    options: Options
    count: int
    rgba: bool

    def __call__(self, image: Input) -> Sample:
        pixels, given = image[0], _layout_of(image, self.options)
        method = load_method(self.model, self.device)
        layout = settled(given, method, None, rgba=self.rgba)
        if _manages_colour(method, self.options):
            pixels = colours.for_analysis(pixels, layout)
        cells = sampling.sample(
            pixels, layout, self.count, method.most_cells, method.most_pixels, whole=True
        )
        extremes = _extremes(pixels, layout) if self.options.in_range == "image" else None
        return Sample(given, pixels.dtype, cells, extremes)


def model_for_all(images: Iterable[Input], options: Options) -> str:
    """Return what "auto" means for images that are to share a recipe."""
    evidence = []
    for image in images:
        if not (layout := _layout_of(image, options)).colour:
            break
        evidence.append(evidence_in(image[0], layout))
    return model_for(evidence, colour=bool(evidence))


def _manages_colour(method: Method[Any, Any, Any], options: Options) -> bool:
    """Samples are counts to a method for separate channels, and to a user who gives their range."""
    return method.colour and isinstance(options.in_range, str)


def _layout_of(image: Input, options: Options) -> Layout:
    pixels, known = image
    check_image(pixels)
    return known or find_layout(pixels, options.channel_axis, model_named=options.model != "auto")


def _extremes(image: Source, layout: Layout) -> NDArray[np.float64]:
    extremes = np.array([[np.inf, -np.inf]] * layout.channels)
    for batch in sampling.everything(image, layout):
        for channel, (lowest, highest) in enumerate(extremes):
            values = batch[:, channel]
            values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
            if values.size:
                extremes[channel] = min(lowest, values.min()), max(highest, values.max())
    return extremes


class Analysis:
    """Takes a sample of each of `count` images, the first of which settles what they are."""

    def __init__(
        self, image: Input, count: int, options: Options, device: torch.device, model: str = ""
    ) -> None:
        first, known, layout = image[0], image[1] is not None, _layout_of(image, options)
        chosen = options.model == "auto"
        # With "auto", a colour image must not be analysed together with three stains.
        self.colour_needed = layout.colour if chosen else None
        name = model or (choose_model(first, layout) if chosen else options.model)
        self.method = load_method(name, device)
        self.rgba = first.dtype == np.uint8 and (chosen or options.channel_axis == "auto")
        self.sampler = Sampler(name, device, options, count, self.rgba)
        self.layout = settled(layout, self.method, options.stack_axis, rgba=self.rgba)
        # Counted from the end, axes also fit a stack of such images.
        channel, stack = options.channel_axis, options.stack_axis
        if known or isinstance(channel, int):
            channel = None if layout.channel is None else layout.channel - len(layout.shape)
        axis_named("stack_axis", stack, layout.letters)  # A letter has to be there.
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
        if not isinstance(options.noise, str) and len(options.noise) not in (1, channels):
            raise ValueError(
                f"noise has {len(options.noise)} entries for {channels} channel(s): pass one "
                "deviation, one tuple (deviation, counts per photon), or one of either for each"
            )
        size = 3 if self.layout.colour else 1
        groups = [slice(start, start + size) for start in range(0, channels, size)]
        self.experiment = Experiment(count, first.dtype, groups, options, layout.panorama)
        self.analyser = self.method.analyser(self.experiment)
        self.extremes = np.array([[np.inf, -np.inf]] * channels)
        self.middle: Cell | None = None
        """Of the sample of the first image."""
        self.help, self.axes = Help(), layout.letters_if_named

    def check(self, sample: Sample) -> Layout:
        """Refuse an image that is unlike the first, and return its settled layout."""
        options, dtype, layout = self.experiment.options, self.experiment.dtype, sample.layout
        alike = self.colour_needed in (None, layout.colour)
        layout = settled(layout, self.method, options.stack_axis, rgba=self.rgba)
        if layout.channels != self.layout.channels or not alike:
            raise ValueError(
                f"one recipe needs images with the same channels, but shapes {self.layout.shape} "
                f"and {layout.shape} differ in theirs: pass each kind on its own"
            )
        nominal = options.in_range == "auto" and self.method.white_from_dtype
        if (nominal or options.in_range == "dtype") and dtype_white(sample.dtype) != dtype_white(
            dtype
        ):
            raise ValueError(
                f"one recipe cannot span {dtype} and {sample.dtype} images, whose whites "
                "differ: convert them to one dtype, or pass in_range"
            )
        return layout

    def add(self, sample: Sample) -> None:
        used = help_used(self.check(sample), self.method, self.experiment.options)
        self.help = Help(*max(self.help[:2], used[:2]), *max(self.help[2:], used[2:]))
        for cell in sample.cells:
            if self.middle is None and cell.number == cell.total // 2:
                self.middle = cell
            # Not round the reading, for which dask's threads may need the device.
            with running(self.sampler.device):
                self.analyser.add(cell)
        if sample.extremes is not None:
            for channels in self.experiment.groups:
                both = np.concatenate([self.extremes[channels], sample.extremes[channels]])
                self.extremes[channels] = both[:, 0].min(), both[:, 1].max()

    def recipe(self) -> Recipe:
        with running(self.sampler.device):
            findings = self.analyser.findings(self._asked_ranges())
        options = self.experiment.options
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
            colour_managed=_manages_colour(self.method, options),
            axes=self.axes,
            **self.help._asdict(),
        )

    def _asked_ranges(self) -> Sequence[Range] | None:
        asked, channels = self.experiment.options.in_range, self.layout.channels
        if asked == "auto":
            return None
        if asked == "dtype":
            return [(0.0, dtype_white(self.experiment.dtype))] * channels
        if isinstance(asked, str):
            return [
                (low, float(widened(low, high)[1])) if low <= high else (0.0, 1.0)
                for low, high in self.extremes.tolist()
            ]
        return asked * (channels // len(asked))
