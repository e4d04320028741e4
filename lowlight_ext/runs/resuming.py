"""Whether an output that exists is the work that is asked for, and whole."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import WORK_KEY, Document, Work
from lowlight_ext.formats.views import blocks
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.plan import Entry
from lowlight_ext.runs.settings import Settings

OTHER_SETTINGS = "was not made with these options, recipe and weights"


def work_of(entry: Entry, settings: Settings, prescribed: Sequence[Recipe | None]) -> Work:
    """Digest all that a result depends on, but for the weights, which its record names."""
    return {
        "settings": settings.fingerprint,
        "input": entry.fingerprint(),
        "ranges": fingerprints.of_values(list(map(_numbers, prescribed))),
    }


def has_other_settings(output: Path, settings: Settings) -> bool:
    """Return whether an output opens, and was made in another way."""
    try:
        with dispatch.opened(output) as document:
            return not _made_with(document, settings)
    except ValueError:
        return False


def shortfall(
    output: Path, settings: Settings, work: Work, prescribed: Sequence[Recipe | None]
) -> str | None:
    """Return why an output does not count as done, if it does not."""
    try:
        with dispatch.opened(output) as document:
            if not _made_with(document, settings):
                return OTHER_SETTINGS
            found = (document.series[0].record or {})[WORK_KEY]
            if found.get("input") != work["input"]:
                return "was made from another input"
            if found != work and not _has_recipes(document, prescribed):
                return "was made with another recipe"
            _read_through(document)
    except ValueError as error:
        return f"is damaged ({error.__cause__ or error})"
    return None


def check_not_original(output: Path, *, among_inputs: bool) -> None:
    """Refuse to replace an image that is no result, or among the inputs a file that may be one."""
    try:
        with dispatch.opened(output) as document:
            if document.series[0].record is not None:
                return
            _read_through(document)
        problem = "is an original, and not a result of lowlight-ext"
    except ValueError:
        if not among_inputs or not output.stat().st_size:
            return
        problem = "cannot be read, and may be an original"
    raise FileExistsError(f"{output} {problem}: move it away, or choose another output")


def recipes_in(output: Path) -> list[Recipe]:
    with dispatch.opened(output) as document:
        return [Recipe.from_record(series.record or {}) for series in document.series]


def in_the_way(output: Path, problem: str) -> FileExistsError:
    return FileExistsError(f"{output} {problem}: pass --overwrite to replace it")


def _made_with(document: Document, settings: Settings) -> bool:
    return all(
        (record := series.record) is not None
        and record.get(WORK_KEY, {}).get("settings") == settings.fingerprint
        and settings.has_weights_of(Recipe.from_record(record))
        for series in document.series
    )


def _numbers(recipe: Recipe | None) -> object:
    return recipe and (recipe.ranges, recipe.noise, list(map(asdict, recipe.curves)))


def _has_recipes(document: Document, prescribed: Sequence[Recipe | None]) -> bool:
    """Their digest differs if a release has added parameters, or the file was alone at first."""
    stored = (Recipe.from_record(series.record or {}) for series in document.series)
    pairs = itertools.zip_longest(stored, prescribed)
    return any(prescribed) and all(not due or _numbers(due) == _numbers(own) for own, due in pairs)


def _read_through(document: Document) -> None:
    if document.kind == "ome-zarr" and document.native.lacks_chunks():
        raise ValueError("chunks are missing")
    for series in document.series:
        for block in itertools.product(*blocks(series.pixels.shape, series.axes, series.chunks)):
            series.pixels[block]
