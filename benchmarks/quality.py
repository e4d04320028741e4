"""Regenerates the tables of docs/quality.md, from the data in LOWLIGHT_DATA."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ablation
import numpy as np
from common import duration, hardware, publish, table
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from skimage import exposure, restoration, util

from lowlight_ext import enhance, metrics
from lowlight_ext.io.folders import image_files, pair_by_stem
from lowlight_ext.io.formats import read_picture

DATA = Path(os.environ["LOWLIGHT_DATA"])
Image = NDArray[Any]
Method = Callable[[Image], Image]

METHODS: dict[str, Method] = {
    **{f"`{name}`": partial(enhance, model=name) for name in ("photo", "polynet", "selfennet")},
    "`fluorescence`": partial(enhance, model="fluorescence"),
    "SelfEnNet, authors' checkpoint": partial(enhance, model=DATA / "reference/SelfEnNet.pth.tar"),
    "Gamma 0.35": partial(exposure.adjust_gamma, gamma=0.35),
    "CLAHE": lambda image: util.img_as_ubyte(exposure.equalize_adapthist(image)),
}


def pairs(inputs: str, references: str) -> list[tuple[Image, Image]]:
    files = pair_by_stem(image_files(DATA / inputs), image_files(DATA / references))
    return [(read_picture(first), read_picture(second)) for first, second in files]


def cells(scores: list[list[float]]) -> list[str]:
    return [f"{mean:.3f}" if mean < 1 else f"{mean:.2f}" for mean in np.mean(scores, axis=0)]


def lol(part: str) -> None:
    images = pairs(f"lol/{part}/low", f"lol/{part}/high")
    measures = [metrics.psnr, metrics.matched_psnr, metrics.ssim, metrics.ciede2000]
    rows = []
    for name, method in METHODS.items():
        results = ((method(low), high) for low, high in images)
        rows.append([name, *cells([[each(*pair) for each in measures] for pair in results])])
    unchanged = sum(np.array_equal(enhance(high), high) for _, high in images)
    publish(
        "quality.md",
        f"lol-{part}",
        table(["Method", "PSNR", "Matched PSNR", "SSIM", "CIEDE2000"], rows),
        f"`photo` returns {unchanged} of the {len(images)} well-lit references unchanged.",
    )


def dicm() -> None:
    images, rows = [read_picture(path) for path in image_files(DATA / "dicm")], []
    for name, method in ({"Unchanged": np.copy} | METHODS).items():
        scores = [
            [
                metrics.niqe(result, DATA / "niqe/niqe_pris_params.npz"),
                metrics.lightness_order_error(result, image),
                metrics.entropy(result),
            ]
            for image, result in zip(images, map(method, images), strict=True)
        ]
        rows.append([name, *cells(scores)])
    publish("quality.md", "dicm", table(["Method", "NIQE", "LOE", "Entropy"], rows))


def _noise(image: Image) -> float:
    """Estimate its standard deviation from the diagonal detail of 2×2 blocks."""
    detail = (image[::2, ::2] - image[::2, 1::2] - image[1::2, ::2] + image[1::2, 1::2]) / 2
    return float(np.sqrt(np.mean(detail**2)))


def fmd() -> None:
    images, rows = pairs("fmd/noisy", "fmd/clean"), []
    methods: dict[str, Method] = {
        "Unchanged": np.copy,
        "`fluorescence`": partial(enhance, strength=0, preserve_range=True),
        "Gaussian blur, σ 1": lambda x: gaussian_filter(x / 255, 1),
        "Non-local means": lambda x: restoration.denoise_nl_means(
            x / 255, 5, 6, h=0.8 * _noise(x / 255), sigma=_noise(x / 255)
        ),
        "Total variation": lambda x: restoration.denoise_tv_chambolle(
            x / 255, 1.5 * _noise(x / 255)
        ),
    }
    for name, method in methods.items():
        method(images[0][0])
        started = time.perf_counter()
        results = [method(noisy) for noisy, _ in images]
        seconds = (time.perf_counter() - started) / len(images)
        both = zip(results, (clean for _, clean in images), strict=True)
        scores = [[metrics.psnr(*pair), metrics.ssim(*pair)] for pair in both]
        rows.append([name, *cells(scores), duration(seconds)])
    headers = ["Method", "PSNR", "SSIM", "Time per frame"]
    publish("quality.md", "fmd", table(headers, rows), hardware())


def losses() -> None:
    sets, rows = [pairs(f"lol/{part}/low", f"lol/{part}/high") for part in ("val", "test")], []
    with tempfile.TemporaryDirectory() as folder:
        for choice, weights in ablation.trained(DATA / "lol/train", Path(folder)):
            method = partial(enhance, model=weights, denoise=False)
            means = [cells([[metrics.psnr(method(x), y)] for x, y in each])[0] for each in sets]
            rows.append([choice, *means, f"{ablation.PAPER[choice]:.2f}"])
    publish("quality.md", "ablation", table(["Losses", "Validation", "Test", "Paper, test"], rows))


SECTIONS = {
    "lol-val": partial(lol, "val"),
    "lol-test": partial(lol, "test"),
    "dicm": dicm,
    "fmd": fmd,
    "ablation": losses,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    for section in parser.parse_args().only:
        SECTIONS[section]()
