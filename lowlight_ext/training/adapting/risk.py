"""Stein's unbiased estimate of a denoiser's error, which needs no clean image."""

from collections.abc import Callable

import torch
from torch import Tensor

_PROBE = 0.3  # Of the noise's deviation.


def risk(denoise: Callable[[Tensor], Tensor], noisy: Tensor, probes: Tensor) -> Tensor:
    """Return two results: the squared error plus the noise's variance, and roughly the error alone.

    `denoise` takes N×D×H×W planes, and gives them all or the middle ones as N×1×H×W, and
    `probes` are noise like theirs. The first result is the distance from the noisy pixels, plus
    twice the noise that gets through. For a good denoiser, what gets through is about its error.
    """
    more, less = denoise(torch.cat([noisy + _PROBE * probes, noisy - _PROBE * probes])).chunk(2)
    margin = (noisy.shape[1] - more.shape[1]) // 2
    noisy, probes = (each.narrow(1, margin, more.shape[1]) for each in (noisy, probes))
    distance = ((more - noisy).square() + (less - noisy).square()) / 2
    through = probes * (more - less) / (2 * _PROBE)
    return torch.stack([distance + 2 * through, through])
