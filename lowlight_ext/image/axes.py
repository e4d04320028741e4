"""Which axes of an array are Y, X, channels and planes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lowlight_ext.image.colour_space import ColourSpace

Index = tuple[slice, ...]
Grid = list[list[slice]]
"""Spans along each axis, whose product is the tiles."""
ChannelAxis = int | Literal["auto"] | None
StackAxis = int | Literal["auto"] | None


class Source(Protocol):
    """An array that is read a part at a time: NumPy, dask, Zarr, or a file's pixels."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Index, /) -> Any: ...


class Sink(Protocol):
    def __setitem__(self, index: Index, value: NDArray[Any], /) -> None: ...


@dataclass(frozen=True)
class Layout:
    """All axes but `y`, `x` and `channel` count the planes of a stack."""

    shape: tuple[int, ...]
    y: int
    x: int
    channel: int | None = None
    colour: bool = False
    """Whether the channels are red, green and blue, and not independent of each other."""
    alpha: bool = False
    """Whether the last channel is opacity."""
    z: int | None = None
    time: int | None = None
    positions: tuple[int, ...] = ()
    """Axes that are known to count unrelated planes, such as fields of view or scenes."""
    stack: int | None = None
    """The axis along which planes help each other. The pipeline settles it."""
    space: "ColourSpace | None" = None
    """Of the channels, if a photo's file states another than sRGB."""

    @classmethod
    def of(
        cls, shape: tuple[int, ...], channel: int | None, colour: bool = False, alpha: bool = False
    ) -> "Layout":
        """Return the layout in which Y and X are the last axes other than `channel`."""
        y, x = [axis for axis in range(len(shape)) if axis != channel][-2:]
        return cls(shape, y, x, channel, colour, alpha)

    @property
    def channels(self) -> int:
        """How many there are, without alpha."""
        return 1 if self.channel is None else self.shape[self.channel] - self.alpha

    @property
    def plane_axes(self) -> list[int]:
        return [a for a in range(len(self.shape)) if a not in (self.y, self.x, self.channel)]

    @property
    def planes(self) -> int:
        return math.prod(self.shape[axis] for axis in self.plane_axes)

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.shape[self.y], self.shape[self.x]

    def plane_numbers(self, index: Index) -> NDArray[np.intp]:
        """Number the planes at `index` among all of them, in the order of `to_batch`."""
        numbers = np.zeros(1, np.intp)
        for axis in self.plane_axes:
            own = np.arange(index[axis].start, index[axis].stop)
            numbers = (numbers[:, None] * self.shape[axis] + own).ravel()
        return numbers

    @property
    def whole(self) -> Index:
        return tuple(slice(0, size) for size in self.shape)

    def at(self, index: Index, rows: slice, columns: slice) -> Index:
        """Return `index` with other spans on Y and X."""
        spans = {self.y: rows, self.x: columns}
        return tuple(spans.get(axis, span) for axis, span in enumerate(index))

    def to_batch(self, block: NDArray[Any]) -> NDArray[Any]:
        """Arrange a part of the array as N×C×H×W."""
        channels = 1 if self.channel is None else block.shape[self.channel]
        return block.transpose(self._order).reshape(
            -1, channels, block.shape[self.y], block.shape[self.x]
        )

    def from_batch(self, batch: NDArray[Any], index: Index) -> NDArray[Any]:
        """Undo `to_batch`, for the part at `index`."""
        sizes = shape_of(index)
        return batch.reshape([sizes[a] for a in self._order]).transpose(np.argsort(self._order))

    @property
    def _order(self) -> list[int]:
        return [*self.plane_axes, *([] if self.channel is None else [self.channel]), self.y, self.x]


def shape_of(index: Index) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in index)


def relative_to(index: Index, region: Index) -> Index:
    """Return where `index` lies in the part of the array at `region`."""
    pairs = zip(index, region, strict=True)
    return tuple(slice(span.start - outer.start, span.stop - outer.start) for span, outer in pairs)


def grid_of(shape: Sequence[int], sides: Sequence[int]) -> Grid:
    return [
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    ]


def pieces(shape: Sequence[int], sides: Sequence[int]) -> Iterator[Index]:
    return itertools.product(*grid_of(shape, sides))


def check_image(image: Source) -> None:
    if image.dtype.kind not in "uif":
        raise TypeError(f"image must hold integers or floats, not {image.dtype}: convert it first")
    if len(image.shape) < 2:
        raise ValueError(f"image needs two or more axes, but has shape {image.shape}")
    if not all(size > 0 for size in image.shape):
        raise ValueError(f"image is empty or of unknown size, with shape {image.shape}")


def find_layout(image: Source, channel_axis: ChannelAxis, *, model_named: bool) -> Layout:
    """Read the axes of an array that does not name them."""
    shape, last = tuple(image.shape), len(image.shape) - 1
    if channel_axis == "auto":
        channel = last if last >= 2 and shape[last] in (1, 3, 4) else None
        others = [*range(last - 1), last] if channel is None and last >= 2 else []
        if short := [axis for axis in others if 2 <= shape[axis] <= 4]:
            raise ValueError(
                f"axis {short[0]} of an image of shape {shape} could be channels or not: pass "
                f"channel_axis={short[0]} if it is, and channel_axis=None if there are none"
            )
    elif channel_axis is None:
        channel = None
    elif last < 2 or not -len(shape) <= channel_axis <= last:
        choices = f"an axis from 0 to {last}, or None" if last >= 2 else "None"
        raise ValueError(f"channel_axis={channel_axis} does not fit shape {shape}: pass {choices}")
    else:
        channel = channel_axis % len(shape)

    if channel == last and shape[last] == 4 and image.dtype != np.uint8 and not model_named:
        raise ValueError(
            f"four channels of {image.dtype} could be RGBA or separate stains: pass "
            "model='photo' for RGBA, or model='fluorescence' for stains"
        )
    # Whether a fourth channel is alpha depends on the model.
    return Layout.of(shape, channel, colour=channel == last and shape[last] in (3, 4))
