"""From one file to another, through the same path as `enhance`."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowlight_ext.engine import choose_device
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Layout, Sink
from lowlight_ext.io import formats
from lowlight_ext.io.document import Output, Record, Series
from lowlight_ext.io.views import ReadAhead
from lowlight_ext.options import Options, TileSize
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe


@dataclass(frozen=True)
class Conversion:
    """With a `recipe`, `options` are its own but for the channel axis that the user gave."""

    options: Options
    recipe: Recipe | None
    axes: str | None
    tile_size: TileSize
    device: str

    def settle(self, series: Series) -> tuple[Series, Layout]:
        """A recipe's channel axis stands in only where the file does not name its own."""
        channel_axis = self.options.channel_axis
        if self.recipe and channel_axis == "auto" and "Q" in series.axes and not self.axes:
            channel_axis = self.recipe.options.channel_axis
        return series.with_axes(self.axes, channel_axis)

    def run(self, source: Path, target: Path, report: Callable[[float], None]) -> list[Recipe]:
        """Write `target`, reporting each further share that is done. Return the recipes used."""
        with formats.opened(source) as document:
            for part in document.left_out:
                warnings.warn(f"left out of {source}: {part}", stacklevel=1)
            images = [self.settle(series) for series in document.series]
            formats.check_writable(target, document, [self._outline(each) for each, _ in images])
            recipes = [self.recipe] * len(images) if self.recipe else self._analyze(images)
            outputs = [
                self._output(*image, recipe, lambda share: report(share / len(images)))
                for image, recipe in zip(images, recipes, strict=True)
            ]
            formats.write(target, document, outputs)
        return recipes

    def made(self, target: Path) -> bool:
        """Return whether an existing output's record shows these settings."""
        with formats.opened(target) as document:
            record = document.series[0].record
        if record is None:
            return False
        found = Recipe.from_record(record)
        names = [
            "in_range",
            "strength",
            "denoise",
            "stack_axis",
            "shadows",
            "preserve_range",
            "dtype",
        ]
        if any(getattr(found.options, name) != getattr(self.options, name) for name in names):
            return False
        if self.recipe:
            own = self.recipe.model_hash, self.recipe.ranges, self.recipe.curves
            return own == (found.model_hash, found.ranges, found.curves)
        return self.options.model == "auto" or Path(self.options.model).name == found.model

    def _outline(self, series: Series) -> Output:
        options = self.options
        dtype = ranges.result_dtype(series.pixels.dtype, options.dtype, options.preserve_range)
        return Output(series, dtype.newbyteorder("="), [], {}, lambda _: {})

    def _analyze(self, images: Sequence[tuple[Series, Layout]]) -> list[Recipe]:
        """Series of one kind share a recipe, as they are mostly positions in one experiment."""
        kinds = [(layout.channels, layout.colour, s.pixels.dtype) for s, layout in images]
        groups: dict[Any, list[Any]] = defaultdict(list)
        for kind, (series, layout) in zip(kinds, images, strict=True):
            groups[kind].append((series.pixels, layout))
        device = choose_device(self.device)
        recipes = {kind: make_recipe(g, len(g), self.options, device) for kind, g in groups.items()}
        return [recipes[kind] for kind in kinds]

    def _output(
        self, series: Series, layout: Layout, recipe: Recipe, report: Callable[[float], None]
    ) -> Output:
        plan = Plan.of(recipe, (series.pixels, layout), self.tile_size, self.device)

        def fill(sink: Sink) -> Record:
            pixels = (
                ReadAhead(series.pixels, series.chunks, layout) if series.chunks else series.pixels
            )
            before = 0.0

            def advance(done: float) -> None:
                nonlocal before
                report(done - before)
                before = done

            applied = loop.run(plan, pixels, sink, report=advance)
            if self.recipe:
                loop.warn_of_clipping(applied.clipped, stacklevel=1)
            return applied.record()

        rescaled = not recipe.options.preserve_range
        return Output(
            series, plan.dtype.newbyteorder("="), plan.grid, plan.recipe.record(), fill, rescaled
        )
