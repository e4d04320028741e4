"""The tables of docs/quality.md for photos."""

import tempfile
from functools import partial
from pathlib import Path

import ablation
import numpy as np
from common import publish, table
from data_sets import DATA, Method, cells, pairs
from skimage import exposure, util

from lowlight_ext import enhance, metrics
from lowlight_ext.io.folders import image_files
from lowlight_ext.io.formats import read_picture

METHODS: dict[str, Method] = {
    **{f"`{name}`": partial(enhance, model=name) for name in ("photo", "polynet", "selfennet")},
    "`fluorescence`": partial(enhance, model="fluorescence"),
    "SelfEnNet, authors' checkpoint": partial(enhance, model=DATA / "reference/SelfEnNet.pth.tar"),
    "Gamma 0.35": partial(exposure.adjust_gamma, gamma=0.35),
    "CLAHE": lambda image: util.img_as_ubyte(exposure.equalize_adapthist(image)),
}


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
    "ablation": losses,
}
