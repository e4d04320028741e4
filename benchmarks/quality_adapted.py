"""The table of docs/quality.md for adapting. Clean images only score."""

import importlib.util
import itertools
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import xarray as xr
from common import publish, table
from data_sets import DATA, Image, cells
from quality_micrographs import DENOISE, psnr_in_range, recorded

from lowlight_ext import metrics, train, verdict
from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.runs.folders import image_files

Score = Callable[[Sequence[Image]], float]
STACKS = ("cell_borders_zyx", "drosophila_tyx")
SPECIMEN = "Confocal_FISH"


def _stack_score(truth: Image, results: Sequence[Image]) -> float:
    return psnr_in_range(results[0], truth)


def _fmd_score(truths: Sequence[Image], results: Sequence[Image]) -> float:
    both = zip(results, truths, strict=True)
    return float(np.mean([metrics.psnr(x.clip(0, 255) / 255, y) for x, y in both]))


def _cases() -> Iterator[tuple[str, list[Any], Score]]:
    for seed, path in enumerate(image_files(DATA / "stacks/clean")):
        if path.stem in STACKS:
            noisy, truth = recorded(tifffile.imread(path), 12, seed)
            named = xr.DataArray(noisy, dims=list(path.stem[-3:]))
            yield path.stem.replace("_", " "), [named], partial(_stack_score, truth)
    frames, truths = (
        [read_picture(path) for path in sorted((DATA / "fmd" / part).glob(f"{SPECIMEN}_*"))]
        for part in ("noisy", "clean")
    )
    yield SPECIMEN.replace("_", " "), frames, partial(_fmd_score, truths)


def _noise2void(images: Sequence[Image], seconds: float, folder: str) -> list[Image]:
    """Train CAREamics' default Noise2Void on single planes."""
    from careamics import CAREamist
    from careamics.config import create_n2v_config
    from lightning.pytorch.callbacks import Timer

    planes = np.concatenate([each.reshape(-1, *each.shape[-2:]) for each in images]).astype("f4")
    config = create_n2v_config(
        experiment_name="n2v",
        data_type="array",
        axes="SYX",
        patch_size=(64, 64),
        batch_size=8,
        num_epochs=1000,
    )
    timer = Timer({"seconds": round(seconds)})
    careamist = CAREamist(config, work_dir=folder, callbacks=[timer], enable_progress_bar=False)
    careamist.train(train_data=planes)
    denoised = np.reshape(careamist.predict(planes)[0], planes.shape)
    ends = np.cumsum([0, *(each.size for each in images)])
    parts = (denoised.ravel()[start:stop] for start, stop in itertools.pairwise(ends))
    return [part.reshape(each.shape) for part, each in zip(parts, images, strict=True)]


def adapted() -> None:
    rows, has_peer = [], importlib.util.find_spec("careamics") is not None
    for name, images, score in _cases():
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            weights = train("fluorescence", low=images, output=Path(folder, "w"), progress=False)
            seconds = time.perf_counter() - started
            results = ([DENOISE(x, model=m) for x in images] for m in ("fluorescence", weights))
            noisy, *denoised = ([np.asarray(x) for x in each] for each in (images, *results))
            denoised += [_noise2void(noisy, seconds, folder)] if has_peer else []
            stated = re.findall(r"\S*\d ± \S+", verdict(weights) or "")[0].lstrip("(")
        rows.append([name, stated, *cells([[score(each) for each in (noisy, *denoised)]])])
        print(rows[-1], flush=True)
    headers = ["PSNR", "Gain it stated", "Unchanged", "Shipped", "Adapted"]
    publish("quality.md", "adapted", table(headers + ["Noise2Void"] * has_peer, rows))


SECTIONS = {"adapted": adapted}
