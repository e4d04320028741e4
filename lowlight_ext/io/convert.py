"""From one file to another, through the same path as `enhance`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Sink
from lowlight_ext.io import formats
from lowlight_ext.io.document import WORK_KEY, Output, Record, Series, Work
from lowlight_ext.io.settings import Settings, Settled
from lowlight_ext.options import Options
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe


def convert(
    source: Path,
    target: Path,
    settings: Settings,
    prescribed: Sequence[Recipe | None],
    work: Work,
    report: Callable[[float], None],
    *,
    overwrite: bool,
) -> list[Recipe]:
    """Write `target`, reporting each further share that is done. Return the recipes used.

    A series for which no recipe is prescribed is analysed here. `work` goes into the record.
    """
    with formats.opened(source) as document:
        images = settings.settle(source, document)
        outlines = [outline(image.series, settings.options) for image in images]
        formats.check_writable(target, document, outlines)
        recipes = _completed(images, prescribed, settings)
        outputs = [
            _output(source, image, recipe, settings, work, lambda done: report(done / len(images)))
            for image, recipe in zip(images, recipes, strict=True)
        ]
        formats.write(target, document, outputs, overwrite=overwrite)
    return recipes


def outline(series: Series, options: Options) -> Output:
    """Return enough of an output to tell whether a format can hold it."""
    dtype = ranges.result_dtype(series.pixels.dtype, options.dtype, options.preserve_range)
    return Output(series, dtype.newbyteorder("="), [], {}, lambda _: {})


def _completed(
    images: list[Settled], prescribed: Sequence[Recipe | None], settings: Settings
) -> list[Recipe]:
    """Series of one kind share a recipe, as they are mostly positions in one experiment."""
    kinds = [(s.pixels.dtype, layout.colour, channels) for s, layout, channels in images]
    own: dict[object, Recipe] = {}
    for kind, recipe in zip(kinds, prescribed, strict=True):
        if recipe is None and kind not in own:
            alike = [image for image, other in zip(images, kinds, strict=True) if other == kind]
            inputs = [(image.series.pixels, image.layout) for image in alike]
            own[kind] = make_recipe(inputs, len(inputs), settings.options, settings.chosen_device)
    return [recipe or own[kind] for kind, recipe in zip(kinds, prescribed, strict=True)]


def _output(
    source: Path,
    image: Settled,
    recipe: Recipe,
    settings: Settings,
    work: Work,
    report: Callable[[float], None],
) -> Output:
    series, layout, _ = image
    plan = Plan.of(recipe, (series.pixels, layout), settings.tile_size, settings.device)

    def fill(sink: Sink) -> Record:
        before = 0.0

        def advance(done: float) -> None:
            nonlocal before
            report(done - before)
            before = done

        applied = loop.run(plan, series.pixels, sink, report=advance)
        loop.warn_of_clipping(applied, borrowed=settings.recipe is not None, about=f"{source}: ")
        return applied.record() | {WORK_KEY: work}

    dtype, rescaled = plan.dtype.newbyteorder("="), not recipe.options.preserve_range
    return Output(series, dtype, plan.grid, plan.recipe.record(), fill, rescaled)
