"""What a photo's recipe fixes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lowlight_ext.methods.parameters import Parameters, bounded
from lowlight_ext.options import Options

# Noise of the first deviation does not show, and is left; from the second on, all of it goes.
VISIBLE_NOISE = (1.4 / 255, 2.2 / 255)


@dataclass(frozen=True)
class Exposure(Parameters):
    """docs/formats.md describes the fields."""

    gain: float = bounded(1, 1e6)
    scale: float = bounded(1, 1e6)
    red: float = bounded(0.01, 100)
    green: float = bounded(0.01, 100)
    blue: float = bounded(0.01, 100)
    grey: float = bounded(0, 1)
    saturation: float = bounded(0, 100, default=1.0)
    lift: float = bounded(0, 100, default=0.0)
    grain: float | None = bounded(0, 1e6, default=None)
    kept: float = bounded(0, 1, default=0.0)
    noise: float = bounded(0, 1e6, default=0.0)

    @property
    def exponents(self) -> tuple[float, float, float]:
        return self.red, self.green, self.blue

    def keeps_tones(self) -> bool:
        return self.lift == 0 and {self.gain, self.scale, self.saturation, *self.exponents} == {1}

    def may_show_noise(self) -> bool:
        return self.gain != 1 or self.lift > 0 or (self.grain or 0) > VISIBLE_NOISE[0]

    def denoises(self) -> bool:
        return self.may_show_noise() and self.kept < 1

    def surveys(self) -> bool:
        return self.grain is not None and self.may_show_noise()

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        if options.strength <= 1 and all(each.keeps_tones() for each in groups):
            return None
        stops = ", ".join(f"{math.log2(each.gain):.1f}" for each in groups)
        local = "a per-pixel exponent"
        if options.shadows and any(each.lift for each in groups):
            local = f"a local lift of the shadows by {options.shadows:g}"
        return (
            f"brightened non-linearly by {stops} stops of exposure and {local} at "
            f"strength {options.strength:g}"
        )
