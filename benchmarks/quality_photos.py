"""The tables of docs/quality.md for photos."""

import tempfile
from functools import partial
from pathlib import Path
from typing import TypeVar

import ablation
import numpy as np
from common import DOCS, publish, table
from data_sets import DATA, Image, Method, cells, pairs
from PIL import Image as Picture
from scipy.ndimage import gaussian_filter
from skimage import exposure, util

from lowlight_ext import enhance, metrics, samples
from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.runs.folders import image_files
from lowlight_ext.training.photo_sets import bracketed_scenes, is_held_out

METHODS: dict[str, Method] = {
    **{f"`{name}`": partial(enhance, model=name) for name in ("photo", "polynet", "selfennet")},
    "`fluorescence`": partial(enhance, model="fluorescence"),
    "SelfEnNet, authors' checkpoint": partial(enhance, model=DATA / "reference/SelfEnNet.pth.tar"),
    "Gamma 0.35": partial(exposure.adjust_gamma, gamma=0.35),
    "CLAHE": lambda image: util.img_as_ubyte(exposure.equalize_adapthist(image)),
}

T = TypeVar("T")


def scores(methods: dict[str, Method], images: list[tuple[Image, Image]]) -> str:
    measures = [metrics.psnr, metrics.matched_psnr, metrics.ssim, metrics.ciede2000]
    rows = []
    for name, method in methods.items():
        results = ((method(low), high) for low, high in images)
        rows.append([name, *cells([[each(*pair) for each in measures] for pair in results])])
    return table(["Method", "PSNR", "Matched PSNR", "SSIM", "CIEDE2000"], rows)


def held_out(items: list[T]) -> list[T]:
    return [item for number, item in enumerate(items) if is_held_out(number)]


def lol(part: str) -> None:
    publish(
        "quality.md", f"lol-{part}", scores(METHODS, pairs(f"lol/{part}/low", f"lol/{part}/high"))
    )


def outdoor() -> None:
    methods = {"`photo`": enhance, "`photo`, `shadows=0`": partial(enhance, shadows=0)} | METHODS
    publish(
        "quality.md", "outdoor", scores(methods, pairs("outdoor/test/low", "outdoor/test/high"))
    )


def camera() -> None:
    methods: dict[str, Method] = {
        "Unchanged": np.copy,
        "`photo`": partial(enhance, strength=0, preserve_range=True),
        "Gaussian blur, σ 1.5": partial(gaussian_filter, sigma=(1.5, 1.5, 0)),
    }
    publish(
        "quality.md", "camera", scores(methods, pairs("camera/test/noisy", "camera/test/clean"))
    )


def left_alone() -> None:
    sets = {
        "LOL's validation references": image_files(DATA / "lol/val/high"),
        "Held-out photos of CID22 and CLIC": held_out(image_files(DATA / "lit")),
        "Held-out brackets' darkest frames": [
            scene[0][0] for scene in held_out(bracketed_scenes(DATA / "outdoor/train"))
        ],
        "DICM": image_files(DATA / "dicm"),
    }
    rows = []
    for name, paths in sets.items():
        errors = np.array(
            [np.mean((enhance(x) / 255 - x / 255) ** 2) for x in map(read_picture, paths)]
        )
        counts = len(errors), sum(errors == 0), sum(errors <= 10**-3.5)
        lowest = f"{-10 * np.log10(errors.max()):.1f}" if errors.any() else "∞"
        rows.append([name, *map(str, counts), lowest])
    headers = ["Set", "Photos", "Unchanged", "At 35 dB or more", "Lowest PSNR"]
    publish("quality.md", "left-alone", table(headers, rows))


def picture() -> None:
    """The README's, which is made of bundled samples alone."""
    before = samples.dim_photo()
    Picture.fromarray(np.hstack([before, enhance(before)])).save(DOCS / "photo.jpg", quality=88)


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
    "outdoor": outdoor,
    "camera": camera,
    "left-alone": left_alone,
    "dicm": dicm,
    "picture": picture,
    "ablation": losses,
}
