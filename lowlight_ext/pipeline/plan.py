"""How a recipe is applied to one image: its tiles, and what each has to see."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from lowlight_ext.engine import choose_device
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Grid, Index, Layout, check_image, find_layout, shape_of
from lowlight_ext.image.colour_space import ColourSpace
from lowlight_ext.methods import Method
from lowlight_ext.methods.messages import Needs
from lowlight_ext.networks.base import widen
from lowlight_ext.options import TileSize, check_tile_size
from lowlight_ext.pipeline import surveys
from lowlight_ext.pipeline.fit import check_fit, method_for
from lowlight_ext.pipeline.layouts import Input, neighbours_used, settled
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.tiles import tile_grid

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

    @classmethod
    def of(
        cls, recipe: Recipe, image: Input, tile_size: TileSize = "auto", device: str = "auto"
    ) -> Self:
        (source, layout), options, chosen = image, recipe.options, choose_device(device)
        check_image(source)
        method = method_for(recipe, chosen)
        layout = layout or find_layout(source, options.channel_axis, model_named=True)
        layout = settled(layout, method, options.stack_axis, rgba=len(recipe.ranges) == 3)
        check_fit(recipe, source, layout)
        needs = method.needs(stacked=layout.stack is not None)
        if not any(curve.surveys() for curve in recipe.curves):
            needs = replace(needs, survey_strides=())
        automatic = needs.tile_side * (1 if chosen.type == "cpu" else _ACCELERATOR_TILES)
        side, together = check_tile_size(tile_size) or automatic, layout.colour or layout.alpha
        count, along = neighbours_used(layout, method, options)
        return cls(
            replace(recipe, neighbours=count, neighbours_along=along),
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
