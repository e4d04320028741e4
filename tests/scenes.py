"""Images that several test modules share."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

MODELS = ["photo", "fluorescence", "selfennet", "polynet"]
NEUTRAL = {"strength": 0, "denoise": False, "preserve_range": True}
PURE_DENOISER = {"strength": 0, "preserve_range": True}


def well_lit(height=96, width=128):
    return np.ascontiguousarray(data.coffee()[::2, ::2][:height, :width])


def dark_photo(height=96, width=128):
    clean = well_lit(height, width) / 10
    return np.random.default_rng(0).normal(clean, 0.7).clip(0).round().astype(np.uint8)


def cells(shape=(96, 128), seed=0):
    """Blobs of several brightnesses on nothing, from 0 to 1."""
    rng = np.random.default_rng(seed)
    field = gaussian_filter(rng.normal(size=shape), 5, axes=(-2, -1))
    bodies = gaussian_filter(
        ((field - field.mean()) / field.std() - 0.8).clip(0), 1.5, axes=(-2, -1)
    )
    return bodies / bodies.max()


def micrograph(shape=(96, 128), photons=60, seed=0):
    rng = np.random.default_rng(seed + 100)
    counts = 100 + rng.poisson(cells(shape, seed) * photons) + rng.normal(0, 2, shape)
    return counts.round().astype(np.uint16)


def discs(shape=(192, 192), seed=0, count=None):
    """Nuclei of heights from 0.5 to 1, on nothing."""
    rng, field = np.random.default_rng(seed), np.zeros(shape)
    rows, columns = np.indices(shape)
    for row, column in rng.uniform(8, np.array(shape) - 8, (count or field.size // 2000, 2)):
        field[np.hypot(rows - row, columns - column) < rng.uniform(5, 9)] = rng.uniform(0.5, 1)
    return gaussian_filter(field, 1.1)


def spots(shape, sigma, step):
    """Gaussian spots of height 1, about `step` apart."""
    rng, field = np.random.default_rng(11), np.zeros(shape)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    for place in np.ndindex(shape[0] // step, shape[1] // step):
        row, column = (np.array(place) + rng.uniform(0.35, 0.65, 2)) * step
        field += np.exp(-((rows - row) ** 2) / (2 * sigma**2)) * np.exp(
            -((columns - column) ** 2) / (2 * sigma**2)
        )
    return field


def camera(light, seed=0):
    """Counts with an offset of 100 and a read noise of 2."""
    rng = np.random.default_rng(seed + 200)
    return (rng.poisson(light) + rng.normal(100, 2, light.shape)).round().astype(np.uint16)


def stains(*weights):
    """Three stains of separate structures, as 8-bit RGB with shot noise."""
    light = np.dstack([weight * cells((192, 192), seed) for seed, weight in enumerate(weights)])
    return np.random.default_rng(0).poisson(light + (light.max(axis=(0, 1)) > 0)).astype(np.uint8)


def through_jpeg(image, quality=85):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def image_for(model, height=96, width=128):
    return micrograph((height, width)) if model == "fluorescence" else dark_photo(height, width)


def psnr(result, reference, white):
    error = np.mean((np.asarray(result, float) - reference) ** 2)
    return 10 * np.log10(white**2 / max(error, 1e-30))


def largest_difference(first, second):
    return np.abs(np.asarray(first, float) - second).max()
