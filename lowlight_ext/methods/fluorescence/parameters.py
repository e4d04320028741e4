"""What a recipe keeps of a fluorescence channel. docs/formats.md describes the fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from lowlight_ext.methods.parameters import Parameters, bounded, flag
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.spectrum import BANDS, WHITE
from lowlight_ext.numeric import Value, most
from lowlight_ext.options import Options

_FLATTEST = 0.002  # From here on a power curve is a logarithm, and only loses precision.
NOISE_LEFT = 0.45  # At most, of what is denoised. What lies further below black is lost structure.
NOISY_TOE = 3  # Times as wide, for noise that has not been removed.


def exponent_at(exponent: Value, strength: float) -> Value:
    return most(exponent**strength, _FLATTEST)


@dataclass(frozen=True)
class Channel(Parameters):
    exponent: float = bounded(0.01, 10)
    toe: float = bounded(1e-7, 1)
    shoulder: float = bounded(0, 0.5, default=0.0)
    background: float | None = bounded(default=None)
    span: float | None = bounded(1e-300, default=None)
    gain: float = bounded(0, default=0.0)
    quantum: float = bounded(0, default=0.0)
    no_data: float | None = bounded(default=None)
    no_data_share: float = bounded(0, 1, default=0.0)
    constant: float = flag(0.0)
    spectrum: tuple[float, ...] | None = bounded(0, 64, default=None, count=BANDS**2)
    unmeasured: float = flag(0.0)
    points: float = flag(0.0)

    @classmethod
    def migrated(cls, stored: dict[str, Any], version: int, options: Options) -> dict[str, Any]:
        if version == 1 and not options.denoise and isinstance(stored.get("toe"), float):
            stored["toe"] /= NOISY_TOE
        return stored

    def denoises(self) -> bool:
        return not (self.constant or self.unmeasured)

    def is_bounded(self) -> bool:
        return self.spectrum is not None

    def noise_model(self, deviation: float) -> NoiseModel:
        """Return it on the network's own scale."""
        model = NoiseModel(deviation, self.gain, self.quantum, self.spectrum or WHITE)
        return model.scaled(1 / (self.span or 1))

    @classmethod
    def undenoised_in_words(cls, groups: Sequence[Self]) -> str | None:
        numbers = [str(number) for number, each in enumerate(groups) if each.unmeasured]
        which = f"Channel {' and '.join(numbers)} was" if len(groups) > 1 else "They were"
        reason = "too small or too even for noise to be measured, and so not denoised"
        return f"{which} {reason}." if numbers else None

    @classmethod
    def denoising_in_words(cls, groups: Sequence[Self]) -> list[str]:
        measured = any(each.span is not None and not each.points for each in groups)
        return ["cleared of any hot or dead pixels"] * measured

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        shoulder = max(each.shoulder for each in groups)
        rolled = f"above {1 - shoulder:.0%} of white"
        if all(each.exponent == 1 for each in groups):
            return f"compressed non-linearly {rolled}" if shoulder else None
        exponents = ", ".join(
            f"{exponent_at(each.exponent, options.strength):.2f}" for each in groups
        )
        details = f"gamma {exponents}, linear near black" + f", compressed {rolled}" * bool(
            shoulder
        )
        return f"brightened non-linearly by a power curve ({details})"

    @classmethod
    def exceptions_in_words(cls, groups: Sequence[Self]) -> str | None:
        values = dict.fromkeys(f"{each.no_data:g}" for each in groups if each.no_data_share)
        return f"areas of value {' or '.join(values)}, taken as empty" if values else None
