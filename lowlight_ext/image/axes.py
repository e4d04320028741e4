"""Which axes of an array are Y, X, channels and planes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lowlight_ext.image.colour_space import ColourSpace

Index = tuple[slice, ...]
Grid = list[list[slice]]
"""Spans along each axis, whose product is the tiles."""
# A number, a letter, an xarray's name, "auto" or None.
ChannelAxis = int | str | None
StackAxis = int | str | None
LETTERS = "TZCSPQYX"
_NARROWEST = 32  # A last axis that is shorter, and far the shortest, may not be a side of a plane.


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
    """The axis along which neighbouring planes help each other. The pipeline settles it."""
    movie: int | None = None
    """The axis along which the mean of many frames helps each. The pipeline settles it too."""
    space: "ColourSpace | None" = None
    """Of the channels, if a photo's file states another than sRGB."""
    panorama: bool = False
    """Whether a photo's file says that its left and right edges meet."""

    @classmethod
    def of(
        cls, shape: tuple[int, ...], channel: int | None, colour: bool = False, alpha: bool = False
    ) -> "Layout":
        """Return the layout in which Y and X are the last axes other than `channel`."""
        y, x = [axis for axis in range(len(shape)) if axis != channel][-2:]
        return cls(shape, y, x, channel, colour, alpha)

    @classmethod
    def named(cls, shape: tuple[int, ...], letters: str) -> "Layout":
        """Read checked `letters`. Of S and C together, S is the channels."""
        t, z, c, s = (letters.index(letter) if letter in letters else None for letter in "TZCS")
        samples, y, x = 1 if s is None else shape[s], letters.index("Y"), letters.index("X")
        apart = "P" if s is None else "PC"
        unrelated = tuple(axis for axis, letter in enumerate(letters) if letter in apart)
        channel = c if s is None else s
        return cls(shape, y, x, channel, samples in (3, 4), samples in (2, 4), z, t, unrelated)

    @property
    def letters(self) -> str:
        """One for each axis, as far as its role is known."""
        channel = "S" if self.colour or self.alpha else "C"
        roles = {self.z: "Z", self.time: "T", self.channel: channel, self.y: "Y", self.x: "X"}
        roles |= dict.fromkeys(self.positions, "P")
        return "".join(roles.get(axis, "Q") for axis in range(len(self.shape)))

    @property
    def letters_if_named(self) -> str:
        """They are worth keeping if they say more than a shape does."""
        return "" if self.z is None and self.time is None and not self.positions else self.letters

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

    def to_frames(self, block: NDArray[Any], axis: int) -> NDArray[Any]:
        """Arrange it as a batch for each place along `axis`."""
        channels = 1 if self.channel is None else block.shape[self.channel]
        order = [axis, *(each for each in self._order if each != axis)]
        sides = block.shape[self.y], block.shape[self.x]
        return block.transpose(order).reshape(block.shape[axis], -1, channels, *sides)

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


def checked_letters(name: str, axes: object, shape: tuple[int, ...]) -> str:
    """Return the letters in capitals, if they fit. `name` is that of the option."""
    if not isinstance(axes, str):
        raise TypeError(f"{name} must be letters, such as 'ZYX', not {axes!r}")
    letters = axes.upper()
    problems = [f"has {len(letters)} letters"] * (len(letters) != len(shape))
    problems += [f"has the unknown letter {each}" for each in letters if each not in LETTERS]
    problems += [
        f"repeats {each}" for each in letters if letters.count(each) > 1 and each not in "PQ"
    ]
    problems += [f"lacks {each}" for each in "YX" if each not in letters]
    samples = dict(zip(letters, shape, strict=False)).get("S", 1)
    problems += [f"has {samples} colours in S"] * (samples > 4)
    if problems:
        raise ValueError(
            f"{name} {axes} does not fit shape {shape}, as it {problems[0]}: pass one letter for "
            "each axis, of T, Z, C (separate channels), S (RGB), P (unrelated images), Q (any "
            "other), Y and X"
        )
    return letters


def axis_named(name: str, axis: ChannelAxis, names: Sequence[object]) -> ChannelAxis:
    """Turn a letter or a name into its number among `names`, counted from the end."""
    if not isinstance(axis, str) or axis == "auto":
        return axis
    known = [str(each).lower() for each in names]
    if known.count(axis.lower()) != 1:
        have = f"its axes are {', '.join(map(str, names))}" if names else "its axes have no names"
        advice = "name one of them, or pass other axes" if names else "pass axes"
        raise ValueError(f"{name}={axis!r} is not an axis of the image, as {have}: {advice}")
    return known.index(axis.lower()) - len(known)


def named_layout(shape: tuple[int, ...], axes: str, channel_axis: ChannelAxis) -> Layout:
    """Read `axes`. A `channel_axis` that is a number may make another axis the channels."""
    letters = checked_letters("axes", axes, shape)
    if isinstance(channel_axis, int) and letters[channel_axis:][:1] not in ("C", "S"):
        if (
            not -len(shape) <= channel_axis < len(shape)
            or letters[channel_axis] in "YX"
            or {*letters} & {*"CS"}
        ):
            raise ValueError(f"channel_axis={channel_axis} contradicts axes {axes}: leave it out")
        letters = "".join(
            "C" if a == channel_axis % len(shape) else x for a, x in enumerate(letters)
        )
    layout = Layout.named(shape, letters)
    if channel_axis is None and layout.channel is not None:
        unrelated = (*layout.positions, layout.channel)
        return replace(layout, channel=None, colour=False, alpha=False, positions=unrelated)
    return layout


def example_letters(count: int, axis: int, letter: str) -> str:
    planes = list("TZYX".rjust(count, "Q")[1 - count :])
    return "".join([*planes[:axis], letter, *planes[axis:]])


def find_layout(image: Source, channel_axis: ChannelAxis, *, model_named: bool) -> Layout:
    """Read the axes of an array that does not name them."""
    shape, last = tuple(image.shape), len(image.shape) - 1
    if channel_axis == "auto":
        channel = last if last >= 2 and shape[last] in (1, 3, 4) else None
        others = [*range(last - 1), last] if channel is None and last >= 2 else []
        short = [axis for axis in others if 2 <= shape[axis] <= 4]
        if others and 4 * shape[last] <= min(*shape[-3:-1], 4 * _NARROWEST - 1):
            short.append(last)
        if short:
            stains, colours = (example_letters(len(shape), short[0], letter) for letter in "CS")
            photo = f", axes='{colours}' for a photo's colours" * (shape[short[0]] in (3, 4))
            raise ValueError(
                f"axis {short[0]} of an image of shape {shape} could be channels or not: pass "
                f"axes='{stains}' or channel_axis={short[0]} for separate channels{photo}, and "
                "other axes or channel_axis=None if there are none"
            )
    elif channel_axis is None:
        channel = None
    elif isinstance(channel_axis, str):
        return find_layout(image, axis_named("channel_axis", channel_axis, ()), model_named=True)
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
