"""What the pipeline asks of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

Region = tuple[slice, slice]
Curve = Mapping[str, float]


@dataclass(frozen=True)
class Restored:
    """What the networks make of some pixels. Setting the tones from here is pointwise."""

    pixels: Tensor
    """Denoised, where the model has a step for that."""
    exponent: Tensor | None = None
    enhanced: Tensor | None = None
    """The result at strength 1, from a model that has no separate tone step."""


class Model(nn.Module):
    """Networks on N×C×H×W images, in which black is 0 and white is 1."""

    architecture: ClassVar[str]
    channels: ClassVar[int] = 3

    config: dict[str, Any]
    """The arguments that build this model again."""
    halo: int
    """How far a pixel's influence reaches. A multiple of `alignment`."""
    alignment: int
    """Windows must start on multiples of this, to share the grids of the whole plane."""
    tile_side: int = 1024
    """Of the tiles that run fastest on a CPU in a few hundred megabytes."""
    survey_strides: tuple[int, ...] = ()
    """The resolutions at which `survey` looks, if results depend on the whole plane."""
    digest: str = ""
    """The SHA-256 of the weights, once they have been loaded from a file."""

    def survey(self, samples: list[Tensor], *, denoise: bool) -> Any:
        """Gather the statistics of one plane that `restore` needs for a part of it.

        There is a sample for each of `survey_strides`: the plane averaged over squares of that
        side, or a mosaic of that if it is large.
        """
        raise NotImplementedError

    def folds_integers(self, curve: Curve) -> bool:
        """Return whether `restore` takes uint8 or uint16 pixels, and `tone` such a dtype."""
        return False

    def restore(
        self, window: Tensor, core: Region, curve: Curve, survey: Any, *, denoise: bool
    ) -> Restored:
        """Run the networks for the `core` of `window`. A whole plane needs no `survey`."""
        raise NotImplementedError

    def tone(self, restored: Restored, curve: Curve, strength: float) -> Tensor:
        """Set the tones. A strength of 0 leaves them as they were in the input."""
        raise NotImplementedError


def crop(images: Tensor, region: Region) -> Tensor:
    return images[..., region[0], region[1]]


def widen(
    region: Region, margin: int, shape: tuple[int, ...], step: int = 1
) -> tuple[Region, Region]:
    """Grow `region` by `margin` and to multiples of `step`, within `shape`.

    Returns the grown region, and where the original lies in it.
    """
    outer, inner = [], []
    for span, size in zip(region, shape[-2:], strict=True):
        start = max((span.start - margin) // step * step, 0)
        outer.append(slice(start, min(-(-(span.stop + margin) // step) * step, size)))
        inner.append(slice(span.start - start, span.stop - start))
    return (outer[0], outer[1]), (inner[0], inner[1])


def check_option(name: str, value: int, lowest: int, highest: int) -> int:
    if not isinstance(value, int) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")
    return value
