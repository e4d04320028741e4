"""Applies a recipe to one image, tile by tile. Arrays, dask, files and layers all come here."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.engine import choose_device, running
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Grid, Index, Sink, Source, check_image, find_layout, shape_of
from lowlight_ext.networks import Model
from lowlight_ext.networks.base import Region, widen
from lowlight_ext.networks.store import shared_model
from lowlight_ext.pipeline import surveys
from lowlight_ext.pipeline.analysis import Image, layout_for
from lowlight_ext.pipeline.fit import check_fit
from lowlight_ext.pipeline.options import TileSize, check_tile_size
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.renderer import Prepared, Renderer
from lowlight_ext.pipeline.tiles import halves, tile_grid

MOST_CLIPPED = 0.01
_ACCELERATOR_TILES = 2  # Times the side on a CPU.


@dataclass(frozen=True)
class PreparedTile:
    index: Index
    groups: list[tuple[Renderer, Prepared]]
    alpha: NDArray[Any] | None

    @property
    def clipped(self) -> int:
        return sum(prepared.clipped for _, prepared in self.groups)


class Job:
    """It keeps no pixels and no weights, so it is cheap to send to another process."""

    def __init__(
        self, recipe: Recipe, image: Image, tile_size: TileSize = "auto", device: str = "auto"
    ) -> None:
        source, layout = image
        check_image(source)
        self.recipe, self.device = recipe, choose_device(device)
        model = self.model
        layout = layout or find_layout(source, recipe.options.channel_axis, model_named=True)
        self.layout = layout_for(model, layout)
        check_fit(recipe, source, self.layout)
        self.dtype = ranges.result_dtype(
            source.dtype, recipe.options.dtype, recipe.options.preserve_range
        )
        automatic = model.tile_side * (1 if self.device.type == "cpu" else _ACCELERATOR_TILES)
        together = self.layout.colour or self.layout.alpha
        self.grid = tile_grid(
            self.layout,
            check_tile_size(tile_size) or automatic,
            model.alignment,
            all_channels=together,
        )
        self._halo, self._alignment = model.halo, model.alignment
        self.survey_strides = model.survey_strides
        self.clipped = 0.0
        """The share of the image's pixels that `run` has clipped."""
        self._surveyed: tuple[Index, list[Any]] | None = None

    @property
    def model(self) -> Model:
        model = shared_model(self.recipe.model, self.device)
        if model.digest != self.recipe.model_hash:
            raise ValueError(
                f"recipe was made with other weights than {self.recipe.model} holds: pass its own "
                "weights file as model, or analyze again"
            )
        return model

    def run(self, source: Source, sink: Sink, planes: Index | None = None) -> Iterator[float]:
        """Fill `sink` for all planes or some, and yield the share done after each tile."""
        planes = planes or self.layout.whole
        grid = self.grid_over(planes)
        total = math.prod(len(spans) for spans in grid)
        for done, tile in enumerate(itertools.product(*grid), start=1):
            sink[tile], clipped = self.render(source, tile)
            self.clipped += clipped / self.samples(planes)
            yield done / total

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

    def render(
        self, source: Source, tile: Index, surveyed: list[Any] | None = None
    ) -> tuple[NDArray[Any], int]:
        """Return a tile of the result, and how many of its pixels were clipped."""
        try:
            prepared = self.prepare(source, tile, surveyed)
            return self.finish(prepared, self.recipe.options.strength), prepared.clipped
        except torch.OutOfMemoryError:
            if (split := halves(self.layout, tile, self._alignment)) is None:
                raise
        # Out here, the failed attempt's tensors have been freed.
        axis, parts = split
        results, counts = zip(*(self.render(source, part, surveyed) for part in parts), strict=True)
        return np.concatenate(results, axis), sum(counts)

    def prepare(
        self,
        source: Source,
        tile: Index,
        surveyed: list[Any] | None = None,
        *,
        any_strength: bool = False,
    ) -> PreparedTile:
        """Read a tile with its surroundings, and run the networks."""
        if surveyed is None and self.needs_survey(tile):
            planes = self.layout.at(tile, slice(0), slice(0))
            if self._surveyed is None or self._surveyed[0] != planes:
                mosaics = (
                    surveys.mosaic(source, self.layout, tile, s) for s in self.survey_strides
                )
                self._surveyed = planes, self.survey(tile, *mosaics)
            surveyed = self._surveyed[1]
        window, core = self.window(tile)
        batch = self.layout.to_batch(np.asarray(source[window]))
        groups = []
        with running(self.device):
            for number, (channels, renderer) in enumerate(self._renderers(tile)):
                survey = surveyed[number] if surveyed else None
                prepared = renderer.prepare(
                    batch[:, channels], core, survey, any_strength=any_strength
                )
                groups.append((renderer, prepared))
        alpha = batch[:, -1:, core[0], core[1]] if self.layout.alpha else None
        return PreparedTile(tile, groups, alpha)

    def finish(self, tile: PreparedTile, strength: float) -> NDArray[Any]:
        """Set the tones of a prepared tile. This runs no network."""
        with running(self.device):
            parts = [renderer.finish(prepared, strength) for renderer, prepared in tile.groups]
        if tile.alpha is not None:
            parts.append(self._converted_alpha(tile.alpha))
        batch = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=self.dtype)
        return self.layout.from_batch(batch, tile.index)

    def exponents(self, tile: PreparedTile, strength: float) -> NDArray[np.float32]:
        """Return the power that takes each denoised pixel to its result, and 1 for alpha."""
        with running(self.device):
            parts = [renderer.exponents(prepared, strength) for renderer, prepared in tile.groups]
        parts += [] if tile.alpha is None else [np.ones_like(parts[0][:, :1])]
        return self.layout.from_batch(np.concatenate(parts, axis=1), tile.index)

    def tone_curve(
        self, tile: PreparedTile, channel: int, strength: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return a sample of a channel's denoised values and one of its results, both sorted."""
        first = 0 if self.layout.channel is None else tile.index[self.layout.channel].start
        renderer, prepared = tile.groups[min(max(channel - first, 0), len(tile.groups) - 1)]
        with running(self.device):
            return renderer.sorted_tones(prepared, 0), renderer.sorted_tones(prepared, strength)

    def window(self, tile: Index) -> tuple[Index, Region]:
        """Return what has to be read for a tile, and where the tile lies in that."""
        layout = self.layout
        plane = layout.shape[layout.y], layout.shape[layout.x]
        outer, core = widen((tile[layout.y], tile[layout.x]), self._halo, plane, self._alignment)
        return layout.at(tile, *outer), core

    def needs_survey(self, tile: Index) -> bool:
        layout = self.layout
        whole_planes = all(tile[axis] == layout.whole[axis] for axis in (layout.y, layout.x))
        # Where the survey is a sample, a whole plane uses it too, so that tiling changes nothing.
        exact = whole_planes and surveys.sees_all(layout, self.survey_strides)
        return bool(self.survey_strides) and not exact

    def survey(self, tile: Index, *mosaics: NDArray[Any]) -> list[Any]:
        """Return the survey of each group of channels, from a mosaic for each stride."""
        batches = list(zip(map(self.layout.to_batch, mosaics), self.survey_strides, strict=True))
        results = []
        with running(self.device):
            for channels, renderer in self._renderers(tile):
                samples = [
                    surveys.shrunk(batch[:, channels], renderer.limits, stride).to(self.device)
                    for batch, stride in batches
                ]
                results.append(renderer.model.survey(samples, denoise=self.recipe.options.denoise))
        return results

    def samples(self, index: Index) -> int:
        """Return how many values at `index` are not alpha."""
        channels = self.layout.channels
        return math.prod(shape_of(index)) * channels // (channels + self.layout.alpha)

    def _renderers(self, tile: Index) -> Iterator[tuple[slice, Renderer]]:
        """Yield each group of the tile's channels, as a span of them, with its renderer."""
        recipe, layout, model = self.recipe, self.layout, self.model
        span = slice(0, 1) if layout.channel is None else tile[layout.channel]
        size = 3 if layout.colour else 1
        for first in range(span.start, span.stop - layout.alpha, size):
            settings = (
                recipe.ranges[first : first + size],
                recipe.noise[first],
                recipe.curves[first],
            )
            renderer = Renderer(model, self.device, recipe.options, *settings, self.dtype)
            yield slice(first - span.start, first - span.start + size), renderer

    def _converted_alpha(self, alpha: NDArray[Any]) -> NDArray[Any]:
        if alpha.dtype == self.dtype or self.recipe.options.preserve_range:
            return ranges.cast(alpha, self.dtype)
        opaque = ranges.photo_white(alpha.dtype, lambda: self.recipe.ranges[0][1])
        return ranges.cast(alpha * np.float64(ranges.dtype_white(self.dtype) / opaque), self.dtype)


def warn_of_clipping(share: float, stacklevel: int) -> None:
    """For a recipe that was made from other images."""
    if share > MOST_CLIPPED:
        message = (
            f"the recipe clips {share:.1%} of the pixels: analyze this image together with the "
            "others, or pass a wider in_range to analyze"
        )
        warnings.warn(message, UserWarning, stacklevel=stacklevel + 1)
