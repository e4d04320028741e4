"""Shows a part of a result while its strength and denoising are being adjusted."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import running
from lowlight_ext.image.axes import Index, Source, relative_to, shape_of
from lowlight_ext.methods.messages import BlockMean
from lowlight_ext.options import Options
from lowlight_ext.pipeline import means, rendering, tally
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.rendering import RestoredTile


class Preview:
    """Keeps what the networks gave for the last tiles, so that new options rerun none."""

    def __init__(self, plan: Plan) -> None:
        everything = replace(plan.recipe.options, strength=1.0, denoise=1.0)
        self.plan, self._in_full = (
            plan,
            replace(plan, recipe=replace(plan.recipe, options=everything)),
        )
        self._kept: dict[tuple[int, ...], list[RestoredTile]] = {}
        self._means: list[tuple[Index, BlockMean]] = []

    @property
    def _tiles(self) -> list[RestoredTile]:
        return [part for parts in self._kept.values() for part in parts]

    def look_at(self, source: Source, region: Index, most_tiles: int) -> Index:
        """Restore the middle ones of the tiles that meet `region`, and return what they cover."""
        grid = self.plan.grid_over(region)
        for axis in (self.plan.layout.y, self.plan.layout.x):
            first = max((len(grid[axis]) - most_tiles) // 2, 0)
            grid[axis] = grid[axis][first : first + most_tiles]
        tiles = {tuple(span.start for span in tile): tile for tile in itertools.product(*grid)}
        self._kept = {key: kept for key, kept in self._kept.items() if key in tiles}
        missing = [key for key in tiles if key not in self._kept]
        surveyed: dict[Any, rendering.Surveys] = {}
        averager = self._averager(source, list(tiles.values()))
        for key in missing:
            planes = str(self.plan.layout.at(tiles[key], slice(0), slice(0)))
            if planes not in surveyed:
                surveyed[planes] = rendering.read_survey(self._in_full, source, tiles[key])
            context = rendering.Context(surveyed[planes], averager)
            self._kept[key] = rendering.in_parts(
                self._in_full, source, tiles[key], context, lambda restored: restored
            )
        return tuple(slice(spans[0].start, spans[-1].stop) for spans in grid)

    def _averager(self, source: Source, tiles: list[Index]) -> means.Averager:
        """Means are kept too, so that stepping through a movie reads it once."""
        plan = self._in_full
        wanted = [place for tile in tiles for place in means.places(plan, tile)]
        self._means = [(place, mean) for place, mean in self._means if place in wanted]
        for place in wanted:
            if all(place != known for known, _ in self._means):
                self._means.append((place, means.block_mean(plan, source, place)))
        return means.among(plan, self._means)

    def applied(self, options: Options) -> Recipe:
        """Return the recipe with these options, and with what they remove from the tiles."""
        counts = sum((tile.tally(self.plan.device) for tile in self._tiles), tally.empty())
        return tally.with_removal(replace(self.plan.recipe, options=options), counts)

    def pixels(self, covered: Index, options: Options) -> NDArray[Any]:
        pixels = np.empty(shape_of(covered), self.plan.dtype)
        for tile in self._tiles:
            pixels[relative_to(tile.index, covered)] = rendering.tone(self.plan, tile, options)
        return pixels

    def removed(self, covered: Index, options: Options) -> NDArray[np.float32]:
        """Return what denoising takes from each pixel, in the input's units."""
        plan = replace(self.plan, dtype=np.dtype(np.float64))
        pure = replace(options, strength=0, preserve_range=True)
        removed = np.empty(shape_of(covered), np.float32)
        for tile in self._tiles:
            noisy, denoised = (
                rendering.tone(plan, tile, o) for o in (replace(pure, denoise=0), pure)
            )
            removed[relative_to(tile.index, covered)] = np.nan_to_num(noisy) - np.nan_to_num(
                denoised
            )
        return removed

    def exponents(self, covered: Index, options: Options) -> NDArray[np.float32]:
        """Return the power that takes each denoised pixel to its result, and 1 for alpha."""
        exponents = np.empty(shape_of(covered), np.float32)
        for tile in self._tiles:
            with running(self.plan.device):
                pairs = (self._before_and_after(tile, n, options) for n in range(len(tile.groups)))
                logs = ([each.clamp(1e-3, 1 - 1e-3).log() for each in pair] for pair in pairs)
                parts = [(after / before).cpu().numpy() for before, after in logs]
            parts += [np.ones_like(parts[0][:, :1])] * self.plan.layout.alpha
            batch = self.plan.layout.from_batch(np.concatenate(parts, axis=1), tile.index)
            exponents[relative_to(tile.index, covered)] = batch
        return exponents

    def tone_curve(self, channel: int, options: Options) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a sample of a channel's denoised values and one of its results, both sorted."""
        axis, tiles = self.plan.layout.channel, self._tiles
        if axis is not None:
            tiles = [t for t in tiles if t.index[axis].start <= channel < t.index[axis].stop]
        tile = tiles[len(tiles) // 2]
        number = min(
            channel - (0 if axis is None else tile.index[axis].start), len(tile.groups) - 1
        )
        with running(self.plan.device):
            before, after = (
                np.sort(each[..., ::3, ::3].clamp(0, 1).cpu().numpy(), axis=None)
                for each in self._before_and_after(tile, number, options)
            )
        return before, after

    def _before_and_after(self, tile: RestoredTile, number: int, options: Options) -> list[Tensor]:
        group, restored = tile.groups[number]
        both = replace(options, strength=0), options
        return [self.plan.method.toned(restored, replace(group, options=each)) for each in both]
