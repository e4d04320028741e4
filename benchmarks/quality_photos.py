"""The tables of docs/quality.md for photos."""

import tempfile
from functools import partial
from pathlib import Path

import ablation
import numpy as np
from common import DOCS, publish, table
from data_sets import DATA, Image, Method, cells, pairs
from PIL import Image as Picture
from scipy.ndimage import gaussian_filter
from skimage import color, exposure, util

from lowlight_ext import enhance, metrics, samples
from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.runs.folders import image_files

METHODS: dict[str, Method] = {
    **{f"`{name}`": partial(enhance, model=name) for name in ("photo", "polynet", "selfennet")},
    "`fluorescence`": partial(enhance, model="fluorescence"),
    "SelfEnNet, authors' checkpoint": partial(enhance, model=DATA / "reference/SelfEnNet.pth.tar"),
    "Gamma 0.35": partial(exposure.adjust_gamma, gamma=0.35),
    "CLAHE": lambda image: util.img_as_ubyte(exposure.equalize_adapthist(image)),
}


def scores(methods: dict[str, Method], images: list[tuple[Image, Image]]) -> str:
    measures = [metrics.psnr, metrics.matched_psnr, metrics.ssim, metrics.ciede2000]
    rows = []
    for name, method in methods.items():
        results = ((method(low), high) for low, high in images)
        rows.append([name, *cells([[each(*pair) for each in measures] for pair in results])])
    return table(["Method", "PSNR", "Matched PSNR", "SSIM", "CIEDE2000"], rows)


def lol(part: str) -> None:
    publish(
        "quality.md", f"lol-{part}", scores(METHODS, pairs(f"lol/{part}/low", f"lol/{part}/high"))
    )


def outdoor() -> None:
    methods = {"`photo`": enhance, "`photo`, `shadows=0`": partial(enhance, shadows=0)} | METHODS
    publish(
        "quality.md", "outdoor", scores(methods, pairs("outdoor/test/low", "outdoor/test/high"))
    )


def denoised(section: str, folder: str, sigma: float) -> None:
    methods: dict[str, Method] = {
        "Unchanged": np.copy,
        "`photo`": partial(enhance, model="photo", strength=0, preserve_range=True),
        f"Gaussian blur, σ {sigma:g}": partial(gaussian_filter, sigma=(sigma, sigma, 0)),
    }
    publish("quality.md", section, scores(methods, pairs(f"{folder}/noisy", f"{folder}/clean")))


def darkened() -> None:
    photos, rows = [read_picture(path) for path in image_files(DATA / "finished/test")], []
    for stops in range(5):
        darker = (util.img_as_ubyte(color.xyz2rgb(color.rgb2xyz(x) / 2**stops)) for x in photos)
        results = [enhance(each, model="photo") for each in darker]
        errors = [np.mean((a / 255 - b / 255) ** 2) for a, b in zip(results, photos, strict=True)]
        psnrs = -10 * np.log10(np.maximum(errors, 1e-5))
        rows.append(
            [str(stops), f"{psnrs.mean():.1f}", f"{psnrs.min():.1f}", f"{np.mean(psnrs >= 30):.0%}"]
        )
    headers = ["Stops darker", "Mean PSNR", "Lowest", "At 30 dB or more"]
    publish("quality.md", "darkened", table(headers, rows))


def night() -> None:
    photos, rows = [read_picture(path) for path in image_files(DATA / "night/test")], []
    for name in ("`photo`", "`polynet`", "`selfennet`", "Gamma 0.35"):
        gains, rises = [], []
        for before, after in ((x.mean(2), METHODS[name](x).mean(2)) for x in photos):
            shadows = (before >= 16) & (before < 64)
            gains.append(after[shadows].sum() / before[shadows].sum())
            rises.append(np.quantile(after, 0.01) - np.quantile(before, 0.01))
        figures = np.median(gains), np.min(gains), np.mean(rises), np.max(rises)
        rows.append([name, *(f"{each:.1f}" for each in figures)])
    headers = ["Method", "Lift: median", "Least", "Rise of black: mean", "Largest"]
    publish("quality.md", "night", table(headers, rows))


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
    "darkened": darkened,
    "night": night,
    "camera": partial(denoised, "camera", "camera/test", 1.5),
    "jpeg": partial(denoised, "jpeg", "dslr", 0.7),
    "dicm": dicm,
    "picture": picture,
    "ablation": losses,
}
