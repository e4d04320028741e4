"""Scores a model on a folder of images, and lays the scores out as a table, CSV or JSON."""

import csv
import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate
from tqdm.auto import tqdm

from lowlight_ext import metrics
from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.formats.text import printable
from lowlight_ext.image.depth import at_full_depth
from lowlight_ext.pipeline.api import enhance
from lowlight_ext.runs.folders import image_files, pair_by_stem

Scores = dict[str, float]


def score(
    low: NDArray[Any], result: NDArray[Any], high: NDArray[Any] | None, pristine: Path | None
) -> Scores:
    """Return every measure that the images at hand allow. One that needs more pixels is NaN."""
    scores = {}
    if high is not None:
        scores["psnr"] = metrics.psnr(result, high)
        scores["matched_psnr"] = metrics.matched_psnr(result, high)
        scores["ssim"] = metrics.ssim(result, high) if min(high.shape[:2]) >= 11 else math.nan
        scores["ciede2000"] = metrics.ciede2000(result, high)
    scores["entropy"] = metrics.entropy(result)
    scores["loe"] = metrics.lightness_order_error(result, low)
    if pristine is not None:
        fits = (result.shape[0] // 96) * (result.shape[1] // 96) >= 2
        scores["niqe"] = metrics.niqe(result, pristine) if fits else math.nan
    return scores


def evaluate(
    low: Path, high: Path | None, pristine: Path | None, **options: Any
) -> dict[str, Scores]:
    """Return the scores of each file in `low`, by name. `options` are those of `enhance`."""
    if pristine:
        metrics.read_pristine(pristine)  # A bad file fails now.
    files = image_files(low)
    partners = dict(pair_by_stem(files, image_files(high))) if high else {}
    rows = {}
    for file in tqdm(files, disable=None, leave=False, unit="image"):
        dark = read_picture(file)
        reference = at_full_depth(read_picture(partners[file])) if high else None
        if reference is not None and reference.shape != dark.shape:
            raise ValueError(
                f"a pair must have one shape: {file} is {dark.shape} but {partners[file]} is "
                f"{reference.shape}"
            )
        name = file.relative_to(low).as_posix()
        rows[name] = score(dark, enhance(dark, **options), reference, pristine)
    return rows


def means(rows: dict[str, Scores]) -> Scores:
    """Average each measure over the files that have it."""
    columns = {key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))}
    return {
        key: float(np.mean([value for value in values if not math.isnan(value)] or math.nan))
        for key, values in columns.items()
    }


def as_table(rows: dict[str, Scores]) -> str:
    average = means(rows)
    lines = [[printable(name), *row.values()] for name, row in [*rows.items(), ("mean", average)]]
    return tabulate(lines, ["file", *average], floatfmt=".3f", disable_numparse=[0])


def as_csv(rows: dict[str, Scores]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", *means(rows)])
    for name, row in rows.items():
        # A spreadsheet runs a cell that starts with =, +, - or @, unless an apostrophe leads.
        cell = printable(name)
        writer.writerow([f"'{cell}" if cell.lstrip()[:1] in "=+-@" else cell, *row.values()])
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel garbles accents.


def as_json(rows: dict[str, Scores]) -> bytes:
    def finite(scores: Scores) -> dict[str, float | None]:
        return {key: value if math.isfinite(value) else None for key, value in scores.items()}

    files = {name: finite(row) for name, row in rows.items()}
    return json.dumps({"mean": finite(means(rows)), "files": files}, indent=2).encode()
