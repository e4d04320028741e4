"""From one file to another, through the same path as `enhance`."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lowlight_ext.formats import colour, dispatch, privacy
from lowlight_ext.formats.document import WORK_KEY, Document, Output, Record, Series, Work
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Sink
from lowlight_ext.methods import load_method
from lowlight_ext.options import Options
from lowlight_ext.pipeline import colours, loop
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.fit import method_for
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs.failures import writing
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.runs.streaming import Streaming

_LOADED_BYTES = 2**26


class Done(NamedTuple):
    recipes: list[Recipe]
    """Of each series, as they were applied."""
    notes: list[str]
    """Warnings, which have to reach the caller from another thread or process."""


class Conversion:
    """Analyses each series for which no recipe is prescribed, and is then ready to write.

    `work` goes into the record, and `report` is told each further share that is done.
    """

    def __init__(
        self,
        source: Path,
        document: Document,
        target: Path,
        settings: Settings,
        prescribed: Sequence[Recipe | None],
        models: Sequence[str],
        work: Work,
        report: Callable[[float], None],
    ) -> None:
        self._target, self._work, self._report = target, work, report
        self.document = document if settings.metadata else privacy.bare_document(document)
        images = settings.settle(source, document)
        outlines = [outline(image.series, settings.options) for image in images]
        dispatch.check_writable(target, self.document, outlines)
        if not all(prescribed) and _is_worth_loading(document):
            images = settings.settle(source, dispatch.loaded(document))
        self.done = Done([], [])
        self.plans: list[Plan] = []
        if document.kind == "video" and _is_streamed(images[0], prescribed[0], models[0], settings):
            self.outputs = [self._streamed(images[0].series, settings, prescribed[0], models[0])]
            return
        self.plans = [
            Plan.of(recipe, (series.pixels, layout), settings.tile_size, settings.device)
            for (series, layout, _), recipe in zip(
                images, _completed(images, prescribed, models, settings), strict=True
            )
        ]
        written = [i.series if settings.metadata else privacy.bare_series(i.series) for i in images]
        self.outputs = []
        for number, series in enumerate(written):
            series, self.plans[number] = self._in_its_space(series, self.plans[number])
            self.outputs.append(self._output(series, self.plans[number]))

    def write(self, *, overwrite: bool) -> Done:
        with writing(self._target):
            dispatch.write(self._target, self.document, self.outputs, overwrite=overwrite)
        return self.done

    def in_memory(self) -> Self:
        """Make all pixels now, so that writing only has to encode them."""
        self.outputs = list(map(_made, self.outputs))
        return self

    def applied(self, recipe: Recipe) -> Record:
        """Note how the next series came out, and return its record."""
        self.done.recipes.append(recipe)
        return self._record(recipe)

    def _in_its_space(self, series: Series, plan: Plan) -> tuple[Series, Plan]:
        """Settle the colour space of a result, and the profile that says so."""
        if plan.output_space is None:
            self.done.notes.extend(colour.unconverted(series, self._target))
            return series, plan
        space, profile, notes = colour.written_in(series, plan.dtype, self._target)
        self.done.notes.extend(notes)
        return replace(series, profile=profile), colours.into(plan, space, series.pixels)

    def _output(self, series: Series, plan: Plan) -> Output:
        def fill(sink: Sink) -> Record:
            return self.applied(loop.run(plan, series.pixels, sink, report=self._advancing()))

        plan = replace(plan, frame_by_frame=self.document.kind == "video")
        dtype, rescaled = plan.dtype.newbyteorder("="), not plan.recipe.options.preserve_range
        planned = partial(self._record, plan.recipe)
        return Output(series, dtype, plan.grid, fill, rescaled, self.done.notes.append, planned)

    def _streamed(
        self, series: Series, settings: Settings, fixed: Recipe | None, model: str
    ) -> Output:
        streaming = Streaming(series, settings, fixed, model)
        record = self._record(streaming.recipe) | {"follows_light": fixed is None}

        def fill(sink: Sink) -> Record:
            streaming.fill(sink, self._advancing())
            self.done.recipes.append(streaming.recipe)
            return record

        return replace(
            outline(series, settings.options),
            grid=streaming.grid,
            fill=fill,
            rescaled=not settings.options.preserve_range,
            note=self.done.notes.append,
            planned=lambda: record,
        )

    def _record(self, recipe: Recipe) -> Record:
        return recipe.record() | {WORK_KEY: self._work}

    def _advancing(self) -> Callable[[float], None]:
        """Return a function to tell the share of one series that is done."""
        before = 0.0

        def advance(done: float) -> None:
            nonlocal before
            self._report((done - before) / len(self.outputs))
            before = done

        return advance


def outline(series: Series, options: Options) -> Output:
    """Return enough of an output to tell whether a format can hold it."""
    dtype = ranges.result_dtype(series.pixels.dtype, options.dtype, options.preserve_range)
    return Output(series, dtype.newbyteorder("="), [], lambda _: {})


def _is_streamed(video: Settled, fixed: Recipe | None, model: str, settings: Settings) -> bool:
    """To a model for separate channels, a video is a time-lapse."""
    device = settings.chosen_device
    method = method_for(fixed, device) if fixed else load_method(model, device)
    return method.colour and video.series.axes in ("TYX", "TYXS")


def _is_worth_loading(document: Document) -> bool:
    """Its chunks would otherwise be decoded for the analysis, and then again."""
    nbytes = sum(math.prod(s.pixels.shape) * s.pixels.dtype.itemsize for s in document.series)
    return nbytes <= _LOADED_BYTES and any(series.chunks for series in document.series)


def _completed(
    images: list[Settled],
    prescribed: Sequence[Recipe | None],
    models: Sequence[str],
    settings: Settings,
) -> list[Recipe]:
    """Series of one kind share a recipe, as they are mostly positions in one experiment."""
    kinds = [(s.pixels.dtype, layout.colour, channels) for s, layout, channels in images]
    own: dict[object, Recipe] = {}
    for kind, recipe, model in zip(kinds, prescribed, models, strict=True):
        if recipe is None and kind not in own:
            alike = [image for image, other in zip(images, kinds, strict=True) if other == kind]
            inputs = [(image.series.pixels, image.layout) for image in alike]
            device = settings.chosen_device
            own[kind] = make_recipe(inputs, len(inputs), settings.options, device, model)
    return [recipe or own[kind] for kind, recipe in zip(kinds, prescribed, strict=True)]


def _made(output: Output) -> Output:
    pixels = np.empty(output.series.pixels.shape, output.dtype)
    record = output.fill(pixels)

    def fill(sink: Sink) -> Record:
        for tile in itertools.product(*output.grid):
            sink[tile] = pixels[tile]
        return record

    return replace(output, fill=fill)
