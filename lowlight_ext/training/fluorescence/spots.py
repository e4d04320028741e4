"""What a blank field with a few faint spots should become, so that a detector finds as many.

Taught the true spots, a network judges a doubtful one by what lies round it, and so ranks the
candidates worse than a plain matched filter does. It is taught the posterior mean instead, which
depends on each candidate's own evidence alone.
"""

import math

from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import box_blur
from lowlight_ext.noise import spectrum
from lowlight_ext.training import optics

_SIGMAS = (0.6, 0.8, 1.1, 1.5, 2.0)
_DETECTORS = (0.7, 1.0, 1.5)  # The sigmas of differences of Gaussians.
# These are in deviations after a matched filter. At the first, a spot is as likely as not: less
# keeps faint spots higher, and makes more of noise. Over the others the truth takes over.
_EVEN_ODDS, _CERTAIN = 4.7, (5.5, 7.0)
_GRAIN = 0.04  # So much smooth noise stays. It keeps the order of what is too faint to be a spot.
_RIVALS, _WIDEST = 7, 11  # The sides of squares: of places that explain one peak, and of a spot.
_CANDIDATE, _FAINT = 2.6, 0.15  # A detector's response that matters: before, and after.


def expected(clean: Tensor, noise: Tensor, floor: Tensor, gain: Tensor, spectra: Tensor) -> Tensor:
    """Return the goal for N×1×H×W fields, given what the denoiser is told of their `noise`."""
    ground = _largest(-_largest(-clean, _WIDEST), _WIDEST)
    deviation = (floor + gain * ground).sqrt() + 1e-3
    sigmas = clean.new_tensor(_SIGMAS).view(-1, 1, 1)
    down, across = optics.frequencies(clean)
    filters = optics.gaussian(sigmas**2 * (down**2 + across**2)) * 2 * math.pi**0.5 * sigmas
    bands = spectrum.BAND_OF.to(clean.device)
    rows, columns = (
        bands[
            (each.abs().flatten() * spectrum.SIDE / math.pi + 0.5).long().clamp_max(-1 + len(bands))
        ]
        for each in (down, across)
    )
    told = (spectra[:, None, rows][..., columns] * filters**2).mean((2, 3), keepdim=True).sqrt()
    own, of_spots = (optics.filtered(x / deviation, filters) for x in (noise, clean - ground))
    # Stripes and fixed patterns have longer tails than their spectrum says.
    spread = told.maximum((own**4 / 3).mean((2, 3), keepdim=True) ** 0.25 / 1.12) + 1e-3
    responses = own + of_spots
    evidence = (responses / spread).clamp(0, 11)
    evidence = evidence / (1 + gain / deviation * evidence / (8 * sigmas)).sqrt()  # Photons' skew.
    odds = ((evidence**2 - _EVEN_ODDS**2) / 2).exp() / sigmas**2 / len(_SIGMAS)
    rivals = F.avg_pool2d(odds.sum(1, keepdim=True), _RIVALS, 1, _RIVALS // 2, divisor_override=1)
    spots = optics.filtered(odds / (1 + rivals) * responses, filters).sum(1, keepdim=True)
    certain = (evidence.amax(1, keepdim=True) - _CERTAIN[0]) / (_CERTAIN[1] - _CERTAIN[0])
    certain = box_blur(_largest(certain.clamp(0, 1), _RIVALS))
    grain = _GRAIN * (responses / spread.clamp_min(1))[:, 1:2].clamp(-5, 5)
    return (ground + deviation * (spots + grain)).lerp(clean, certain)


def misranking(result: Tensor, goal: Tensor, noisy: Tensor) -> Tensor:
    """Compare what detectors see in the `result` and the `goal`, most of all at faint peaks."""
    sigmas = result.new_tensor(_DETECTORS).view(-1, 1, 1)
    squares = sigmas**2 * sum(each**2 for each in optics.frequencies(result))
    filters = (optics.gaussian(squares) - optics.gaussian(16 * squares)) * 4 * sigmas
    seen, wanted, raw = (optics.filtered(each, filters) for each in (result, goal, noisy))
    typical = 1.5 * raw.abs().flatten(2).median(2).values[..., None, None] + 1e-3
    weights = (4 * (raw / typical - _CANDIDATE)).sigmoid() + 0.03
    errors = (seen / _FAINT).asinh() - (wanted / _FAINT).asinh()
    return (100 * (weights * errors**2)[..., 2:-2, 2:-2].mean((1, 2, 3))).log1p()


def spottiness(error: Tensor, blank: Tensor) -> Tensor:
    """Return how far a detector's strongest responses stand out from its usual ones."""
    blurred = box_blur(error)
    responses = (blurred - box_blur(box_blur(blurred))).abs() * blank
    usual = responses.sum((1, 2, 3), True) / (blank.sum((1, 2, 3), True) + 1) + 0.002
    return (10 * (responses / usual - 4).relu().square().mean((1, 2, 3))).log1p()


def _largest(planes: Tensor, side: int) -> Tensor:
    planes = F.max_pool2d(planes, (side, 1), 1, (side // 2, 0))
    return F.max_pool2d(planes, (1, side), 1, (0, side // 2))
