"""How a recipe is applied to one image: its tiles, and what each has to see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from lowlight_ext.engine import choose_device
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import (
    Grid,
    Index,
    Layout,
    Source,
    check_image,
    checked_letters,
    find_layout,
    shape_of,
)
from lowlight_ext.image.colour_space import ColourSpace
from lowlight_ext.methods import Method
from lowlight_ext.methods.messages import Group, Needs
from lowlight_ext.networks.base import widen
from lowlight_ext.options import TileSize, check_tile_size
from lowlight_ext.pipeline import surveys
from lowlight_ext.pipeline.fit import check_fit, method_for
from lowlight_ext.pipeline.layouts import Input, help_used, settled
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.tiles import even_spans, tile_grid

_ACCELERATOR_TILES = 2  # Times the side on a CPU.


@dataclass(frozen=True)
class Plan:
    """It holds no pixels and no weights, so it is cheap to send to another process."""

    recipe: Recipe
    """With the neighbouring planes that this image gives it."""
    layout: Layout
    needs: Needs
    grid: Grid
    dtype: np.dtype[Any]
    """Of the result."""
    device: torch.device
    output_space: ColourSpace | None = None
    """Of the result, if the method is shown the image as sRGB and not as it is stored."""
    peak: float = 1.0
    """The light that becomes white in the result."""
    frame_by_frame: bool = False
    """Whether each frame has to be finished before the next, whatever memory that takes."""

    @classmethod
    def of(
        cls, recipe: Recipe, image: Input, tile_size: TileSize = "auto", device: str = "auto"
    ) -> Self:
        (source, layout), options, chosen = image, recipe.options, choose_device(device)
        check_image(source)
        method = method_for(recipe, chosen)
        layout = layout or _layout_for(recipe, source)
        axes, rgba = layout.letters_if_named, len(recipe.ranges) == 3
        layout = settled(
            layout, method, options.stack_axis, rgba=rgba, averages_time=recipe.averages_time
        )
        check_fit(recipe, source, layout)
        needs = method.needs(stacked=layout.stack is not None)
        if not any(curve.surveys() for curve in recipe.curves):
            needs = replace(needs, survey_strides=())
        automatic = needs.tile_side * (1 if chosen.type == "cpu" else _ACCELERATOR_TILES)
        side, together = check_tile_size(tile_size) or automatic, layout.colour or layout.alpha
        return cls(
            replace(recipe, axes=axes, **help_used(layout, method, options)._asdict()),
            layout,
            needs,
            tile_grid(layout, side, needs.alignment, all_channels=together),
            ranges.result_dtype(source.dtype, options.dtype, options.preserve_range),
            chosen,
            layout.space if recipe.colour_managed else None,
        )

    @property
    def method(self) -> Method[Any, Any, Any]:
        return method_for(self.recipe, self.device)

    @cached_property
    def blocks(self) -> list[slice]:
        """Of the frames that are averaged together, if the image is a movie."""
        axis, most = self.layout.movie, self.needs.block_frames
        return even_spans(self.layout.shape[axis], most) if axis is not None and most else []

    def groups(self, tile: Index) -> Iterator[tuple[slice, Group[Any]]]:
        """Yield each group of the tile's channels, as a span of them, with its settings."""
        recipe, layout = self.recipe, self.layout
        span = slice(0, 1) if layout.channel is None else tile[layout.channel]
        size = 3 if layout.colour else 1
        for first in range(span.start, span.stop - layout.alpha, size):
            limits = recipe.ranges[first : first + size]
            group = Group(limits, recipe.noise[first], recipe.curves[first], recipe.options)
            yield slice(first - span.start, first - span.start + size), group

    def grid_over(self, region: Index) -> Grid:
        """Return the tiles that meet `region`, cut to its planes. Their results do not change."""
        grid = [
            [span for span in spans if span.start < wanted.stop and wanted.start < span.stop]
            for spans, wanted in zip(self.grid, region, strict=True)
        ]
        for axis in self.layout.plane_axes:
            start, stop = region[axis].start, region[axis].stop
            grid[axis] = [slice(max(s.start, start), min(s.stop, stop)) for s in grid[axis]]
        return grid

    def window(self, tile: Index) -> Index:
        """Return what has to be read for a tile."""
        layout, needs = self.layout, self.needs
        core = tile[layout.y], tile[layout.x]
        outer, _ = widen(core, needs.halo, layout.plane_shape, needs.alignment)
        window = list(layout.at(tile, *outer))
        if (axis := layout.stack) is not None and self.recipe.options.denoise:
            start, stop = tile[axis].start - needs.stack_halo, tile[axis].stop + needs.stack_halo
            window[axis] = slice(max(start, 0), min(stop, layout.shape[axis]))
        return tuple(window)

    def window_over(self, grid: Grid) -> Index:
        """Return what has to be read for all the tiles of a grid."""
        return self.window(tuple(slice(spans[0].start, spans[-1].stop) for spans in grid))

    def needs_survey(self, tile: Index) -> bool:
        layout, strides = self.layout, self.needs.survey_strides
        whole_planes = all(tile[axis] == layout.whole[axis] for axis in (layout.y, layout.x))
        # Where the survey is a sample, a whole plane uses it too, so that tiling changes nothing.
        return bool(strides) and not (whole_planes and surveys.sees_all(layout, strides))

    def samples(self, index: Index) -> int:
        """Return how many values at `index` are not alpha."""
        channels = self.layout.channels
        return math.prod(shape_of(index)) * channels // (channels + self.layout.alpha)


def _layout_for(recipe: Recipe, image: Source) -> Layout:
    """Read an array that does not name its axes as the recipe's images were read, if it fits."""
    shape, channel_axis = tuple(image.shape), recipe.options.channel_axis
    if len(recipe.axes) == len(shape):
        named = Layout.named(shape, checked_letters("recipe: its axes", recipe.axes, shape))
        channel = channel_axis % len(shape) if isinstance(channel_axis, int) else channel_axis
        if channel in ("auto", named.channel):
            return named
    return find_layout(image, channel_axis, model_named=True)
