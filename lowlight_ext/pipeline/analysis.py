"""Decides, once, everything that depends on a whole image or on several."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import running
from lowlight_ext.image.axes import Layout, Source, check_image, find_layout
from lowlight_ext.image.ranges import dtype_white, photo_white, unclipped_limits
from lowlight_ext.networks import ARCHITECTURES, Model, Photo
from lowlight_ext.networks.store import shared_model, weights_path
from lowlight_ext.pipeline import curves, sampling
from lowlight_ext.pipeline.levels import Gauge
from lowlight_ext.pipeline.metering import Thumbnail, exposure
from lowlight_ext.pipeline.options import Options, Range
from lowlight_ext.pipeline.recipe import Recipe

# An image, with its layout if a file or a layer knows it.
Image = tuple[Source, Layout | None]


def layout_for(model: Model, layout: Layout) -> Layout:
    """Settle which channels are colour and alpha, now that the model is known."""
    if model.channels == 3 and not layout.alpha and layout.channels == 4:
        layout = replace(layout, alpha=True)
    return replace(layout, colour=model.channels == 3 and layout.channels == 3)


def analyse(images: Iterable[Image], count: int, options: Options, device: torch.device) -> Recipe:
    """Make one recipe for `count` images. Each is finished with before the next is asked for."""
    analysis = None
    with running(device):
        for image, known in images:
            check_image(image)
            named = options.model != "auto"
            layout = known or find_layout(image, options.channel_axis, model_named=named)
            analysis = analysis or _Analysis(
                image, layout, known is not None, count, options, device
            )
            analysis.add(image, layout)
        if analysis is None:
            raise ValueError("image is an empty list: pass at least one image")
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
        self.count, self.device, self.dtype = count, device, first.dtype
        name = options.model
        # With "auto", a colour image must not be analysed together with three stains.
        self.colour_needed = layout.colour if name == "auto" else None
        if name == "auto":
            name = "photo" if layout.colour else "fluorescence"
        self.model = shared_model(name, device)
        self.layout = layout_for(self.model, layout)
        axis = options.channel_axis
        if known or isinstance(axis, int):
            # Counted from the end, it also fits a stack of such images.
            axis = None if layout.channel is None else layout.channel - len(layout.shape)
        name = name if name in ARCHITECTURES else str(weights_path(name))
        self.options = replace(options, model=name, channel_axis=axis)

        channels = self.layout.channels
        if not isinstance(options.in_range, str) and len(options.in_range) not in (1, channels):
            raise ValueError(
                f"in_range has {len(options.in_range)} pairs for {channels} channels: pass one "
                "pair, or one for each channel"
            )
        self.groups = (
            [slice(3)] if self.layout.colour else [slice(c, c + 1) for c in range(channels)]
        )
        self.thumbnails = [Thumbnail() for _ in self.groups]
        self.gauges = [Gauge(thinning=count // 16 | 1) for _ in self.groups]
        self.extremes = np.array([[np.inf, -np.inf]] * len(self.groups))

    def add(self, image: Source, layout: Layout) -> None:
        alike = self.colour_needed in (None, layout.colour)
        layout = layout_for(self.model, layout)
        if layout.channels != self.layout.channels or not alike:
            raise ValueError(
                f"one recipe needs images with the same channels, but shapes {self.layout.shape} "
                f"and {layout.shape} differ in theirs: pass each kind on its own"
            )
        by_dtype = self.options.in_range == "dtype" or self._range_is_nominal
        if by_dtype and dtype_white(image.dtype) != dtype_white(self.dtype):
            raise ValueError(
                f"one recipe cannot span {self.dtype} and {image.dtype} images, whose whites "
                "differ: convert them to one dtype, or pass in_range"
            )
        for cell in sampling.sample(image, layout, self.count):
            for group, thumbnail, gauge in zip(
                self.groups, self.thumbnails, self.gauges, strict=True
            ):
                if self.model.channels == 3:
                    thumbnail.add(cell._replace(pixels=cell.pixels[group]))
                else:
                    gauge.add(cell.pixels[group.start])
        if self.options.in_range == "image":
            for batch in sampling.everything(image, layout):
                for extremes, values in zip(self.extremes, self._finite(batch), strict=True):
                    if values.size:
                        extremes[:] = min(extremes[0], values.min()), max(extremes[1], values.max())

    def recipe(self) -> Recipe:
        analyse_group = self._photo if self.model.channels == 3 else self._fluorescence
        ranges, noise, chosen, clipped = zip(
            *map(analyse_group, range(len(self.groups))), strict=True
        )
        options = self.options
        keeps_everything = options.preserve_range and not options.strength
        return Recipe(
            options,
            self.model.architecture,
            self.model.digest,
            self.dtype.name,
            self.layout.colour,
            tuple(limits for group in ranges for limits in group),
            noise * 3 if self.layout.colour else noise,
            chosen,
            0.0 if keeps_everything else float(np.mean(clipped)),
        )

    @property
    def _range_is_nominal(self) -> bool:
        return self.model.channels == 3 and self.options.in_range == "auto"

    def _finite(self, batch: NDArray[Any]) -> Iterator[NDArray[Any]]:
        for group in self.groups:
            values = batch[:, group]
            yield values[np.isfinite(values)] if values.dtype.kind == "f" else values

    def _asked_ranges(self, group: int) -> list[Range] | None:
        asked, channels = self.options.in_range, self.layout.channels
        if asked == "auto":
            return None
        if asked == "dtype":
            asked = ((0.0, dtype_white(self.dtype)),)
        elif isinstance(asked, str):
            lowest, highest = self.extremes[group]
            asked = (curves.widened(lowest, highest) if lowest <= highest else (0.0, 1.0),)
        return list(asked * (channels // len(asked)))[self.groups[group]]

    def _photo(self, group: int) -> tuple[list[Range], float, dict[str, float], float]:
        thumbnail = self.thumbnails[group]
        white = photo_white(self.dtype, lambda: max(each.largest for each in self.thumbnails))
        ranges = self._asked_ranges(group) or [(0.0, white)] * (3 if self.layout.colour else 1)
        colours, centre = thumbnail.colours(ranges)
        curve = {}
        if isinstance(self.model, Photo):
            nominal = self.options.in_range in ("auto", "dtype")
            scale = thumbnail.unused_depth(ranges[0][1]) if nominal else 1.0
            curve = exposure(self.model, colours, centre, scale)
            curve["grey"] = float(thumbnail.is_grey_as_rgb())
        return ranges, 0.0, curve, _share_outside(colours, unclipped_limits(ranges[0], 0))

    def _fluorescence(self, group: int) -> tuple[list[Range], float, dict[str, float], float]:
        levels, asked = self.gauges[group].levels(self._denoise), self._asked_ranges(group)
        if levels is None:
            return asked or [(0.0, 1.0)], 0.0, dict(curves.LINEAR), 0.0
        black, white = limits = asked[0] if asked else curves.choose_range(levels)
        with np.errstate(over="ignore"):
            curve = dict(curves.choose_curve(levels, limits, denoise=self.options.denoise))
            means = (levels.means - black) / (white - black)
        clipped = _share_outside(means, unclipped_limits(limits, levels.noise))
        return [limits], levels.noise, curve, clipped

    def _denoise(self, patches: Tensor) -> Tensor:
        return self.model(patches.to(self.device)) if self.options.denoise else patches


def _share_outside(values: NDArray[np.float64], limits: Range) -> float:
    return np.count_nonzero((values < limits[0]) | (values > limits[1])) / max(values.size, 1)
