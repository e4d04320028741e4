"""What light a photo's samples stand for. Arrays here have their channels first.

An ICC profile is the one description. Whatever else a file states is made into one, and PQ and
HLG are named in its tag cicp.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image import icc
from lowlight_ext.image.ranges import cast, dtype_white
from lowlight_ext.image.transfer_curves import (
    HLG,
    HLG_GAMMA,
    PQ,
    hdr_to_light,
    light_to_srgb,
    rolled_off,
)

# By their codes in ITU-T H.273.
_PRIMARIES: dict[int, icc.Chromaticities] = {
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*icc.D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*icc.D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    8: (0.31, 0.316, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*icc.D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*icc.D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    22: (*icc.D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_CURVES: dict[int, icc.Curve] = {
    **dict.fromkeys((1, 6, 11, 12, 14, 15), (1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081)),
    4: icc.power(2.2),
    5: icc.power(2.8),
    7: (1 / 0.45, 1 / 1.1115, 0.1115 / 1.1115, 1 / 4, 0.0913),
    8: icc.power(1),
    17: icc.power(2.6),
}
_SRGB_TO_XYZ = np.array(
    [[0.41239, 0.35758, 0.18048], [0.21264, 0.71517, 0.07217], [0.01933, 0.11919, 0.95053]]
)
_CODES = 2**16
_FALLBACK_CODES, _FALLBACK_PEAK = 1024, 5  # For viewers without HDR: up to about 1000 cd/m².
_SRGB_MIXING = 0.005  # Profiles of sRGB from different makers differ by less.
_COARSEST_STEP = 2 / 255 / 12.92  # From black in 8 bits: twice that of sRGB.


def profile_for(primaries: int, transfer: int, channels: int) -> bytes | None:
    """Return the profile for codes of ITU-T H.273, or None for sRGB and what is unspecified."""
    # Phones and encoders write the codes of SD and HD video for plain sRGB.
    if primaries in (1, 2, 5, 6) and transfer in (1, 6):
        return None
    if primaries not in _PRIMARIES and transfer not in (*_CURVES, PQ, HLG):
        return None
    corners = _PRIMARIES.get(primaries, icc.SRGB_PRIMARIES) if channels == 3 else None
    if transfer not in (PQ, HLG):
        return icc.make(corners, _CURVES.get(transfer, icc.SRGB_CURVE))
    light = hdr_to_light(np.linspace(0, 1, _FALLBACK_CODES), transfer)
    fallback = rolled_off(light[None] ** (HLG_GAMMA if transfer == HLG else 1), _FALLBACK_PEAK)
    return icc.make(corners, fallback[0].clip(0, 1), bytes([primaries, transfer, 0, 1]))


@dataclass(frozen=True)
class ColourSpace:
    """Light is linear and has the primaries of sRGB, so it may be negative or above 1."""

    profile: bytes

    @staticmethod
    @functools.lru_cache(maxsize=16)
    def of(profile: bytes | None) -> "ColourSpace | None":
        """Return None for sRGB, and for a profile that viewers ignore as broken."""
        if not profile or not icc.channels(profile):
            return None
        from imagecodecs import CmsError  # Arrays need no profile.

        space = ColourSpace(profile)
        try:
            matrix, curves = _matrix(space), _curves(space, 256)
        except (CmsError, np.linalg.LinAlgError):
            return None
        mixes = np.abs(matrix - np.eye(len(matrix))).max() > _SRGB_MIXING
        bends = np.abs(255 * light_to_srgb(curves) - np.arange(256)).max() > 1
        return space if mixes or bends else None

    @staticmethod
    def srgb(channels: int) -> "ColourSpace":
        return ColourSpace(_standard(channels, icc.SRGB_CURVE))

    @property
    def channels(self) -> int:
        return icc.channels(self.profile) or 0

    @functools.cached_property
    def hdr(self) -> int | None:
        """PQ or HLG, if it is either."""
        return next((code for code in icc.cicp(self.profile)[1:2] if code in (PQ, HLG)), None)

    @property
    def suits_8_bits(self) -> bool:
        return not self.hdr and _curves(self, 256)[:, 1].max() <= _COARSEST_STEP

    @property
    def is_writable(self) -> bool:
        """A scanner's profile may only lead away from its samples."""
        return self._has_curves or b"B2A0" in icc.tags(self.profile)

    def with_srgb_curve(self) -> "ColourSpace":
        if self.channels == 1:
            return self.srgb(1)
        corners = _SRGB_TO_XYZ @ _matrix(self)
        places = (corners[:2] / corners.sum(axis=0)).T.ravel().tolist()
        return ColourSpace(icc.make((*icc.D65, *places), icc.SRGB_CURVE))

    def to_light(self, samples: NDArray[Any]) -> NDArray[np.float32]:
        white = dtype_white(samples.dtype)
        if not self._is_tabled(samples.dtype):
            return icc.convert(samples / white, self.profile, _linear(self.channels))
        if samples.dtype.kind == "f":
            samples, white = cast(samples * np.float32(_CODES - 1), np.dtype("u2")), _CODES - 1
        light = _mixed(_matrix(self), _looked_up(_curves(self, int(white) + 1), samples))
        return _with_gamma(light, HLG_GAMMA) if self.hdr == HLG else light

    def from_light(self, light: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.float32]:
        """Return values from 0 to 1, as precise as `dtype` needs them."""
        if not self._is_tabled(dtype):
            return icc.convert(light, _linear(self.channels), self.profile)
        light = _with_gamma(light, 1 / HLG_GAMMA) if self.hdr == HLG else light
        own = _mixed(np.linalg.inv(_matrix(self)) / _curves(self, _CODES).max(), light)
        roots = np.sqrt(np.fmin(np.fmax(own, 0), 1))
        return _looked_up(_inverse_curves(self), (roots * (_CODES - 1) + 0.5).astype(np.uint16))

    @functools.cached_property
    def _has_curves(self) -> bool:
        """Whether it is a curve for each channel and a matrix, as nearly all are."""
        return bool(self.hdr) or not icc.tags(self.profile).keys() & {b"A2B0", b"A2B1", b"D2B0"}

    def _is_tabled(self, dtype: np.dtype[Any]) -> bool:
        """Little CMS takes several times as long for a pixel as a table that it has filled."""
        return bool(self.hdr) or (self._has_curves and dtype.kind != "f")


@functools.cache
def _standard(channels: int, curve: icc.Curve) -> bytes:
    return icc.make(icc.SRGB_PRIMARIES if channels == 3 else None, curve)


def _linear(channels: int) -> bytes:
    return _standard(channels, icc.power(1))


@functools.lru_cache(maxsize=16)
def _matrix(space: ColourSpace) -> NDArray[Any]:
    """Return the light of each primary, in columns."""
    if space.channels == 1:
        return np.ones((1, 1))
    profile = space.profile
    if space.hdr:
        profile = icc.make(_PRIMARIES.get(icc.cicp(profile)[0], icc.SRGB_PRIMARIES), icc.power(1))
    return icc.convert(np.eye(3), profile, _linear(3)).astype(float)


@functools.lru_cache(maxsize=16)
def _curves(space: ColourSpace, codes: int) -> NDArray[np.float32]:
    """Return each primary's light for each code."""
    ramps = np.tile(np.linspace(0, 1, codes), (space.channels, 1))
    if space.hdr:
        return hdr_to_light(ramps, space.hdr).astype(np.float32)
    light = icc.convert(ramps, space.profile, _linear(space.channels))
    return _mixed(np.linalg.inv(_matrix(space)), light)


@functools.lru_cache(maxsize=16)
def _inverse_curves(space: ColourSpace) -> NDArray[np.float32]:
    """Return values by the square root of their light, which keeps the shadows precise."""
    curves, ramp = _curves(space, _CODES), np.linspace(0, 1, _CODES)
    rising = np.maximum.accumulate(curves, axis=1) / curves.max()
    tables = np.array([np.interp(ramp**2, curve, ramp) for curve in rising], np.float32)
    tables[:, 0] = 0  # Several codes may be black.
    return tables


def _looked_up(tables: NDArray[Any], codes: NDArray[Any]) -> NDArray[np.float32]:
    return np.stack([table.take(own) for table, own in zip(tables, codes, strict=True)])


def _mixed(matrix: NDArray[Any], light: NDArray[Any]) -> NDArray[np.float32]:
    # Unlike BLAS, this rounds the same way whatever the size of a tile.
    return np.einsum("ij,j...->i...", matrix.astype(np.float32), light)


def _with_gamma(light: NDArray[Any], gamma: float) -> NDArray[np.float32]:
    luminance = _mixed(_SRGB_TO_XYZ[1:2], light) if len(light) == 3 else light
    return light * np.maximum(luminance, 1e-12) ** (gamma - 1)
