"""Stein's unbiased estimate of a denoiser's error (SURE), which needs no clean image.

The squared error is the squared distance from the noisy pixels, plus twice the noise that gets
through, less the noise's variance. So it is only as good as the model of the noise.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel

_LEVELS = (0.25, 0.5, 0.7, 0.85, 0.94, 0.98)  # Quantiles, between which the variance is measured.
_CORRECTIONS = (0.25, 4)


def risk(residuals: Tensor, probes: Tensor, responses: Tensor) -> Tensor:
    """Return the error plus the variance. `responses` are what `probes` do to the result."""
    return residuals.square() + 2 * probes * responses


def cosines_of(planes: Tensor) -> Tensor:
    """Return N×8×8 transforms of blocks that do not overlap."""
    blocks = spectrum.blocks_of(planes)[..., ::2, ::2, :, :]
    return spectrum.transformed(blocks).flatten(0, -3)


def refined(
    model: NoiseModel, clean: Tensor, valid: Tensor, removed: Tensor, probes: Tensor, passed: Tensor
) -> NoiseModel:
    """Correct the `model` by what a good denoiser `removed`, and `passed` of some `probes`.

    The estimator leans low, as a denoiser needs it to, and may err by a tenth. Where little
    passes, what was removed tells the noise to a few percent. Where much does, the model stays.
    """
    whole = cosines_of(valid.float())[:, 0, 0] > spectrum.SIDE - 0.01
    if whole.sum() <= len(_LEVELS):
        return model
    cubes = (removed**3 - model.gain**2 * clean.relu())[valid & (clean <= clean[valid].median())]
    levels, order = (cosines_of(clean)[whole, 0, 0] / spectrum.SIDE).relu().sort()
    removed, probes, passed = (cosines_of(x)[whole][order] for x in (removed, probes, passed))
    energies = spectrum.band_means(torch.stack([removed**2, probes**2, probes * passed], dim=1))

    edges = sorted({int(share * len(levels)) for share in _LEVELS})
    by_level = torch.stack([x.mean(0) for x in spectrum.mean_of(energies).tensor_split(edges)])
    heights = torch.stack([each.mean() for each in levels.tensor_split(edges)])
    variances = (model.variance(heights) * _correction(*by_level.T)).double().numpy()
    weights = np.diff([0, *edges, len(levels)]) ** 0.25 / variances
    line = np.stack([np.ones(len(heights)), heights.numpy()], axis=1) * weights[:, None]
    floor, gain = np.linalg.lstsq(line, variances * weights, rcond=1e-4)[0]
    if gain < 0 or floor <= 0:
        factor = float(_correction(*spectrum.mean_of(energies).mean(0)))
        floor, gain = factor * model.deviation**2, factor * model.gain

    # The probes of each block get its new variance, and the bands keep the sum of what is left.
    scale = (floor + gain * levels) / model.variance(levels)
    energies[:, 1:] *= scale[:, None, None, None]
    evened = energies / (floor + gain * levels)[:, None, None, None]
    bands = model.bands * _correction(*evened.mean(0))
    size = float(spectrum.mean_of(bands))
    return replace(
        model,
        deviation=float(floor * size) ** 0.5,
        gain=float(gain * size),
        # Photons of the background skew its noise, as lone ones do.
        quantum=float(np.clip(float(cubes.mean()) / floor, 0, max(gain, model.quantum))),
        spectrum=tuple((bands / size).flatten().tolist()),
    )


def _correction(removed: Tensor, probed: Tensor, passed: Tensor) -> Tensor:
    """Return the factor on the variance. A good denoiser removes what does not get through."""
    share = (passed / (probed + 1e-30)).clamp(0, 1)
    return (removed / (probed * (1 - share) + 1e-30)).clamp(*_CORRECTIONS) ** (1 - share**2)
