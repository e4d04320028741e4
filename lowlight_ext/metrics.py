"""Measures of image quality.

Images are Y×X or Y×X×3 arrays, read against the white of their dtype as `enhance` reads photos,
so the two sides may differ in dtype.
"""

import math
import os
import zipfile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy import ndimage, special
from skimage import color, measure, metrics

from lowlight_ext.image.ranges import photo_white

__all__ = ["ciede2000", "entropy", "lightness_order_error", "matched_psnr", "niqe", "psnr", "ssim"]

Floats = NDArray[np.float64]

_LOE_SIDE = 50
_NIQE_BLOCK = 96
_SHAPES = np.arange(0.2, 10.001, 0.001)
_SHAPE_RATIOS = special.gamma(2 / _SHAPES) ** 2 / (
    special.gamma(1 / _SHAPES) * special.gamma(3 / _SHAPES)
)


def psnr(result: ArrayLike, reference: ArrayLike) -> float:
    """Return the peak signal-to-noise ratio in dB, which is infinite for equal images."""
    ours, theirs = _pair(result, reference)
    with np.errstate(divide="ignore"):
        return float(metrics.peak_signal_noise_ratio(theirs, ours, data_range=1))


def matched_psnr(result: ArrayLike, reference: ArrayLike) -> float:
    """Return the PSNR after scaling the result to the reference's mean.

    That takes the guess of the photographer's exposure out. Report it beside the plain PSNR.
    """
    ours, theirs = _pair(result, reference)
    return psnr((ours * theirs.mean() / max(ours.mean(), 1e-9)).clip(0, 1), theirs)


def ssim(result: ArrayLike, reference: ArrayLike) -> float:
    """Return the structural similarity, with an 11×11 Gaussian window of σ 1.5."""
    ours, theirs = _pair(result, reference)
    if min(ours.shape[:2]) < 11:
        raise ValueError(f"ssim needs at least 11×11 pixels, not {ours.shape[:2]}")
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    channel_axis = -1 if ours.ndim == 3 else None
    return float(
        metrics.structural_similarity(
            ours, theirs, data_range=1, channel_axis=channel_axis, **window
        )
    )


def ciede2000(result: ArrayLike, reference: ArrayLike) -> float:
    """Return the mean CIEDE2000 colour difference, taking both images as sRGB."""
    ours, theirs = (color.rgb2lab(_rgb(image)) for image in _pair(result, reference))
    return float(color.deltaE_ciede2000(theirs, ours).mean())


def entropy(image: ArrayLike) -> float:
    """Return the Shannon entropy of the image's 256 grey levels, in bits."""
    pixels = _unit("image", image)
    grey = color.rgb2gray(pixels) if pixels.ndim == 3 else pixels
    return float(measure.shannon_entropy(np.rint(grey.clip(0, 1) * 255)))


def lightness_order_error(result: ArrayLike, original: ArrayLike) -> float:
    """Return the LOE of Wang et al. (2013): 0 if no two pixels changed their order of lightness.

    Lightness is the brightest channel. It is sampled so that the shorter side has 50 pixels, and
    the figure is the mean number of samples with which a sample has changed order.
    """
    images = _pair(result, original)
    step = max(min(images[0].shape[:2]) / _LOE_SIDE, 1)
    rows, columns = (
        ((np.arange(round(n / step)) + 0.5) * step).astype(int).clip(max=n - 1)
        for n in images[0].shape[:2]
    )
    after, before = (_rgb(image[np.ix_(rows, columns)]).max(axis=2).ravel() for image in images)
    changes = (
        np.count_nonzero((a >= after) != (b >= before)) for a, b in zip(after, before, strict=True)
    )
    return sum(changes) / len(after)


def niqe(image: ArrayLike, pristine: str | os.PathLike[str]) -> float:
    """Return the NIQE of Mittal et al. (2013), of the luma. Lower is more natural.

    `pristine` is an ``.npz`` file with the model of pristine images, as BasicSR distributes it:
    ``mu_pris_param``, ``cov_pris_param`` and ``gaussian_window``.
    """
    mean, covariance, window = read_pristine(pristine)
    pixels = _unit("image", image)
    luma = np.rint(color.rgb2ycbcr(pixels)[..., 0] if pixels.ndim == 3 else pixels * 255)
    down, across = (side // _NIQE_BLOCK for side in luma.shape)
    if down * across < 2:
        raise ValueError(f"niqe needs two blocks of 96×96 pixels, but the image is {luma.shape}")
    luma = luma[: down * _NIQE_BLOCK, : across * _NIQE_BLOCK]
    scales = [_block_features(luma, window, down), _block_features(_halved(luma), window, down)]
    features = np.hstack(scales)
    complete = features[np.isfinite(features).all(axis=1)]
    if len(complete) < 2:
        return math.nan  # A flat image has no statistics.
    difference = mean.ravel() - np.nanmean(features, axis=0)
    spread = (covariance + np.cov(complete, rowvar=False)) / 2
    return math.sqrt(difference @ np.linalg.pinv(spread) @ difference)


def read_pristine(path: str | os.PathLike[str]) -> list[Floats]:
    try:
        with np.load(path) as model:
            return [model[key] for key in ("mu_pris_param", "cov_pris_param", "gaussian_window")]
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"pristine: {path} is not a NIQE model file") from error


def _unit(name: str, image: ArrayLike) -> Floats:
    pixels: NDArray[Any] = np.asarray(image)
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"{name} must hold integers or floats, not {pixels.dtype}")
    if not pixels.size or (pixels.ndim != 2 and pixels.shape[2:] != (3,)):
        raise ValueError(f"{name} must be a grey or RGB image, but has shape {pixels.shape}")
    return pixels.astype(np.float64) / photo_white(pixels.dtype, lambda: pixels)


def _pair(result: ArrayLike, other: ArrayLike) -> tuple[Floats, Floats]:
    ours, theirs = _unit("result", result), _unit("reference", other)
    if ours.shape != theirs.shape:
        raise ValueError(f"the images must have one shape, not {ours.shape} and {theirs.shape}")
    return ours, theirs


def _rgb(image: Floats) -> Floats:
    return image if image.ndim == 3 else color.gray2rgb(image)


def _halved(luma: Floats) -> Floats:
    """Resize as MATLAB does: bicubic with antialiasing, and a mirrored border."""
    padded = Image.fromarray(np.pad(luma, 4, mode="symmetric").astype(np.float32))
    halved = padded.resize((padded.width // 2, padded.height // 2), Image.Resampling.BICUBIC)
    return np.asarray(halved, dtype=np.float64)[2:-2, 2:-2]


def _block_features(luma: Floats, window: Floats, down: int) -> Floats:
    """Return 18 statistics of each block's locally normalised pixels."""
    mean, square = (ndimage.convolve(x, window, mode="nearest") for x in (luma, luma * luma))
    normalised = (luma - mean) / (np.sqrt(abs(square - mean * mean)) + 1)
    side = len(luma) // down
    blocks = normalised.reshape(down, side, -1, side).swapaxes(1, 2).reshape(-1, side, side)
    shape, left, right = _asymmetric_gaussian(blocks)
    features = [shape, (left + right) / 2]
    for shift in [(0, 1), (1, 0), (1, 1), (1, -1)]:
        shape, left, right = _asymmetric_gaussian(blocks * np.roll(blocks, shift, axis=(1, 2)))
        centre = (right - left) * special.gamma(2 / shape) / special.gamma(1 / shape)
        features += [shape, centre, left, right]
    return np.stack(features, axis=1)


def _asymmetric_gaussian(blocks: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit each block by its moments. Return the shapes, and the scales on the left and right."""
    values = blocks.reshape(len(blocks), -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        left, right = (
            np.sqrt((values**2 * side).sum(axis=1) / side.sum(axis=1))
            for side in (values < 0, values > 0)
        )
        skew = left / right
        ratio = abs(values).mean(axis=1) ** 2 / (values**2).mean(axis=1)
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = _SHAPES[[abs(_SHAPE_RATIOS - each).argmin() for each in ratio]]
    factor = np.sqrt(special.gamma(1 / shape) / special.gamma(3 / shape))
    return shape, left * factor, right * factor
