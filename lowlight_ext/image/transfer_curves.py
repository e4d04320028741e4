"""Between coded values from 0 to 1 and light, in which the white of paper is 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PQ, HLG = 16, 18  # Their codes in ITU-T H.273.
HLG_GAMMA = 1.2  # Of the reference display, which has 1000 cd/m².
_WHITE_NITS = 203  # As ITU-R BT.2408 sets it.
_KNEE = 0.6  # Lower leaves more levels for highlights, and dims more of what is below white.


def srgb_to_light(values: NDArray[Any]) -> NDArray[Any]:
    curved = _power((np.maximum(values, 0.04045) + 0.055) / 1.055, 2.4)
    return np.where(values > 0.04045, curved, values / 12.92)


def light_to_srgb(light: NDArray[Any]) -> NDArray[Any]:
    curved = 1.055 * _power(np.maximum(light, 0.0031308), 1 / 2.4) - 0.055
    return np.where(light > 0.0031308, curved, light * 12.92)


def hdr_to_light(values: NDArray[Any], transfer: int) -> NDArray[Any]:
    """The curves of ITU-R BT.2100. HLG's light has yet to get `HLG_GAMMA`."""
    if transfer == PQ:
        root = values ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        return ratio ** (8192 / 1305) * (10_000 / _WHITE_NITS)
    upper = (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(values > 0.5, upper, values**2 / 3) * (1000 / _WHITE_NITS) ** (1 / HLG_GAMMA)


def rolled_off(light: NDArray[Any], peak: float) -> NDArray[Any]:
    """Bring light of up to `peak` down to white, with its hue. Channels come first."""
    if peak <= 1:
        return light
    brightest = np.maximum(light.max(axis=0), _KNEE)
    above, room = (brightest - _KNEE) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    shoulder = above * (1 + above / room**2) / (1 + above)  # Reinhard's, which ends at `room`.
    return light * ((_KNEE + (1 - _KNEE) * shoulder) / brightest)


def _power(bases: NDArray[Any], exponent: float) -> NDArray[Any]:
    """NumPy has vector code for these two on more processors than for its power."""
    return np.exp(np.log(bases) * exponent)
