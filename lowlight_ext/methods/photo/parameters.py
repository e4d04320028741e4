"""What a photo's recipe fixes. docs/formats.md describes the fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lowlight_ext.methods.parameters import Parameters, bounded, flag
from lowlight_ext.networks.tones import KNOTS, Tones
from lowlight_ext.noise.bound import Limits
from lowlight_ext.noise.colour import PhotoNoise
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.spectrum import BANDS
from lowlight_ext.numeric import Value
from lowlight_ext.options import Options

# The bound allows so many times the measured variance, as a camera's processing makes noise uneven.
UNEVEN = 2


def limits_for(spectrum: Value) -> Limits:
    """For a plane, where the bound is given variances in place of levels."""
    return Limits.of(NoiseModel(0, UNEVEN, spectrum=spectrum))


@dataclass(frozen=True)
class Exposure(Parameters):
    black: tuple[float, ...] = bounded(-0.05, 0.5, count=3)
    balance: tuple[float, ...] = bounded(-2, 2, count=3)
    exposure: float = bounded(0, 100)
    key: float = bounded(1e-4, 2)
    toe: tuple[float, ...] = bounded(0, 100, count=KNOTS)
    lift: tuple[float, ...] = bounded(0, 100, count=KNOTS)
    locality: float = bounded(0, 1)
    saturation: tuple[float, ...] = bounded(-1, 1, count=3)
    steepest: float = bounded(1, 1e3)
    scale: float = bounded(1, 1e6)
    panorama: float = flag()
    denoising: float = bounded(0, 1)
    variances: tuple[float, ...] = bounded(0, 1e3, count=9)
    spectra: tuple[float, ...] = bounded(0, 64, count=3 * BANDS**2)

    @cached_property
    def tones(self) -> Tones:
        """In NumPy's arrays."""
        return Tones._make(
            np.array(self[name], np.float32).reshape(1, -1) for name in Tones._fields
        )

    @cached_property
    def noise(self) -> PhotoNoise:
        return PhotoNoise(*(np.reshape(x, (3, -1)) for x in (self.variances, self.spectra)))

    @cached_property
    def limits(self) -> list[Limits]:
        floor, gain, lone, *planes = limits_for(self.noise.spectra)
        return [Limits(floor, gain, lone, *each) for each in zip(*planes, strict=True)]

    def keeps_tones(self, options: Options) -> bool:
        """Return whether the curve is a straight line."""
        adds = options.strength > 1 or options.shadows > 1
        return not options.strength or not (adds or self.exposure or any(self.lift))

    def denoises(self) -> bool:
        return self.denoising > 0

    def is_bounded(self) -> bool:
        return self.denoises()

    def surveys(self) -> bool:
        return self.denoises() or any(self.lift)

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        if all(each.keeps_tones(options) and each.scale == 1 for each in groups):
            return None
        stops = ", ".join(f"{each.exposure / math.log(2):.1f}" for each in groups)
        lifted = options.shadows > 1 or (options.shadows and any(any(x.lift) for x in groups))
        local = f" and a local lift of the shadows by {options.shadows:g}" * bool(lifted)
        return (
            f"brightened non-linearly by {stops} stops of exposure{local} at "
            f"strength {options.strength:g}"
        )
