"""What all networks share."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

Region = tuple[slice, slice]
ARCHITECTURES: dict[str, type["Network"]] = {}


class Network(nn.Module):
    """A plain module on N×C×H×W images, which a weights file can hold."""

    architecture: ClassVar[str]
    """Its name in weights files. A subclass that sets this is registered."""
    is_earlier: ClassVar[bool] = False
    """Whether another has replaced it under that name, and it only serves stored files."""
    config: dict[str, Any]
    """The arguments that build it again."""
    digest: str = ""
    """The SHA-256 of the weights, once they have been loaded from a file."""
    has_new_inputs = False
    """Whether it has inputs that the weights of that file did not know."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "architecture" in vars(cls) and not cls.is_earlier:
            ARCHITECTURES[cls.architecture] = cls

    def migrated(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn the tensors of an earlier release into today's, which give the same results."""
        return weights


def grown(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Fill a tensor up to `shape` with zeros."""
    result = tensor.new_zeros(tuple(shape))
    result[tuple(map(slice, tensor.shape))] = tensor
    return result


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
