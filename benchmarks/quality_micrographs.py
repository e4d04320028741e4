"""The tables of docs/quality.md for single micrographs."""

import itertools
import time
from functools import partial

import numpy as np
import tifffile
from common import duration, hardware, publish, table
from data_sets import DATA, Image, Method, cells, pairs
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage import feature, filters, measure, restoration

from lowlight_ext import enhance, metrics

PURE = {"channel_axis": None, "strength": 0, "preserve_range": True, "dtype": "float32"}
DENOISE = partial(enhance, **PURE)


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


def exposed(light: Image, seed: int) -> tuple[Image, Image]:
    """Return a camera's frames of so many photons, and their expected values."""
    rng = np.random.default_rng(seed)
    counts = 2 * rng.poisson(light) + rng.normal(100, 2.5, light.shape)
    return np.rint(counts).astype(np.uint16), 100 + 2 * light


def recorded(clean: Image, photons: float, seed: int) -> tuple[Image, Image]:
    """Expose a clean image, with so many `photons` at its 99.9th percentile."""
    black, white = np.percentile(clean, [0.1, 99.9])
    return exposed(0.5 + photons * (clean - black).clip(0) / (white - black), seed)


def psnr_in_range(result: Image, truth: Image) -> float:
    span = np.ptp(np.percentile(truth, [0.1, 99.9]))
    return float(20 * np.log10(span / np.sqrt(np.mean((result - truth) ** 2))))


def _recall(image: Image, sigma: float, places: Image) -> float:
    """Return the share of spots among the strongest peaks, of which one in twenty may be false."""
    response = gaussian_filter(image, sigma) - gaussian_filter(image, 4 * sigma)
    peaks = feature.peak_local_max(response, 2, exclude_border=False, num_peaks=4 * len(places))
    distances, spots = KDTree(places).query(peaks)
    true = distances <= 1 + sigma
    taken = (
        np.flatnonzero(np.cumsum(true) >= 0.95 * np.arange(1, len(true) + 1)).max(initial=-1) + 1
    )
    return len(np.unique(spots[:taken][true[:taken]])) / len(places)


def spots() -> None:
    rng, rows, background, side = np.random.default_rng(1), [], 25, 768
    for sigma, ratio in itertools.product((0.7, 1.0, 1.5), (5, 7, 10)):
        places = 32 * (
            np.indices((side // 32,) * 2).reshape(2, -1).T
            + rng.uniform(0.3, 0.7, (side**2 // 1024, 2))
        )
        down, across = np.exp(-(((np.arange(side) - places.T[..., None]) / sigma) ** 2) / 2)
        added = down.T @ across * ratio * np.sqrt(background / np.pi) / sigma
        noisy = rng.poisson(background + added).astype(float)
        # The best blur for a spot has its own width.
        images = noisy, gaussian_filter(noisy, sigma), DENOISE(noisy)
        kept = [np.sum((each - background) * added) / np.sum(added**2) for each in images[1:]]
        found = [_recall(each, sigma, places) for each in images]
        rows.append([f"{sigma:g}", str(ratio), *(f"{value:.2f}" for value in (*kept, *found))])
    blank = DENOISE(rng.poisson(background, (2048, 2048)))
    raised = np.mean(np.abs(blank - background) > 0.75 * background**0.5)
    headers = [
        "σ",
        "Ratio",
        "Height: blur",
        "Height: ours",
        "Found: raw",
        "Found: blur",
        "Found: ours",
    ]
    note = f"Of pure noise, {1e4 * raised:.1f} pixels in 10,000 end over 0.75 deviations off."
    publish("quality.md", "spots", table(headers, rows), note)


def _nuclei(image: Image) -> Image:
    """Return the centres of what Otsu's threshold finds, but for specks."""
    regions = measure.regionprops(measure.label(image > filters.threshold_otsu(image)))
    return np.reshape([region.centroid for region in regions if region.area >= 12], (-1, 2))


def _agreement(found: Image, truth: Image) -> float:
    """Return F1, where a centre within four pixels of a true one is right."""
    distances, nearest = KDTree(truth).query(found)
    return 2 * len(np.unique(nearest[distances <= 4])) / (len(found) + len(truth))


def nuclei() -> None:
    rows = []
    for name, file in (
        ("scanR", "xy_16bit__scanR_datatype_issue"),
        ("BBBC022", "bbbc022_A02_s9_cyx"),
    ):
        clean = tifffile.imread(DATA / f"scientific/{file}.tif")
        clean = clean.reshape(-1, *clean.shape[-2:])[0].astype(float)
        truth = _nuclei(clean)
        for photons in (3, 10):
            noisy = recorded(clean, photons, 0)[0].astype(float)
            blurs = (_nuclei(gaussian_filter(noisy, sigma)) for sigma in (0.7, 1, 1.5, 2, 3))
            found = (
                _nuclei(noisy),
                max(blurs, key=partial(_agreement, truth=truth)),
                _nuclei(DENOISE(noisy)),
            )
            scores = [f"{len(each)} ({_agreement(each, truth):.2f})" for each in found]
            rows.append([name, str(photons), str(len(truth)), *scores])
    headers = ["Image", "Photons", "Original", "Noisy", "Best Gaussian blur", "`fluorescence`"]
    publish("quality.md", "nuclei", table(headers, rows))


SECTIONS = {"fmd": fmd, "spots": spots, "nuclei": nuclei}
