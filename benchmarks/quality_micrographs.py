"""The tables of docs/quality.md for micrographs."""

import time
from functools import partial

import numpy as np
from common import duration, hardware, publish, table
from data_sets import Image, Method, cells, pairs
from scipy.ndimage import gaussian_filter
from skimage import restoration

from lowlight_ext import enhance, metrics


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


SECTIONS = {"fmd": fmd}
