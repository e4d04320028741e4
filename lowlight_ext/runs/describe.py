"""How a file will be read, as a table."""

from pathlib import Path

from tabulate import tabulate

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.registry import format_of
from lowlight_ext.formats.text import printable
from lowlight_ext.pipeline.choice import choose_model
from lowlight_ext.runs.settings import Settings

_DIALECTS = {"imagej": "ImageJ TIFF", "ome-tiff": "OME-TIFF"}
_COLUMNS = ("series", "axes", "shape", "depth", "channels", "steps", "model")


def describe(path: Path, settings: Settings) -> str:
    with dispatch.opened(path) as document:
        lines = [f"{path}: {_DIALECTS.get(document.kind) or format_of(path).name}"]
        rows, notes = [], [f"Left out: {part}." for part in document.left_out]
        for number, stored in enumerate(document.series, start=1):
            series, names, model = stored, stored.channel_names, "?"
            try:
                ((series, layout, names),) = settings.settle(
                    path, Document(document.kind, [stored])
                )
            except ValueError as error:
                notes.append(f"Series {number} cannot be enhanced as it is: {error}.")
            else:
                model = choose_model(series.pixels, layout)
            label = f"{number} {series.name or ''}".strip()
            shape = "×".join(map(str, series.pixels.shape))
            rows.append(
                [
                    label,
                    series.axes,
                    shape,
                    _depth(series),
                    _channels(series, names),
                    _steps(series),
                    model,
                ]
            )
        first = document.series[0]
    notes += [f"It is one of a set of {len(document.members)} files."] * bool(document.members)
    notes += [f"It is a pyramid of {len(first.coarser) + 1} levels."] * bool(first.coarser)
    notes += ["It has been enhanced by lowlight-ext."] * (first.record is not None)
    table = tabulate([list(map(printable, row)) for row in rows], _COLUMNS, disable_numparse=True)
    return "\n".join([*map(printable, lines), table, *map(printable, notes)])


def _depth(series: Series) -> str:
    dtype = series.pixels.dtype
    stated = f", from {series.bits} bits" if series.bits not in (None, dtype.itemsize * 8) else ""
    return dtype.name + stated


def _channels(series: Series, names: tuple[str, ...]) -> str:
    alpha = " and alpha" * series.alpha
    if series.colour:
        return f"RGB{alpha}"
    if any(names):
        return ", ".join(name or "(unnamed)" for name in names) + alpha
    return f"{len(names) or series.size('C')}{alpha}"


def _steps(series: Series) -> str:
    steps = ((axis, series.steps.get(axis)) for axis in series.axes)
    return ", ".join(f"{a} {s.size:.4g} {s.unit or ''}".strip() for a, s in steps if s)
