"""What the pipeline and a method hand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.networks.base import Region
from lowlight_ext.networks.layers import shrink
from lowlight_ext.noise.spectrum import STEP
from lowlight_ext.numeric import Value
from lowlight_ext.options import Options

P = TypeVar("P", bound=Parameters)
L = TypeVar("L")


@dataclass(frozen=True)
class Needs:
    """What a method has to see of an image, to give a part of the result."""

    halo: int
    """How far a pixel's influence reaches along Y and X."""
    alignment: int = 1
    """Windows must start on multiples of this, to share the grids of the whole plane."""
    stack_halo: int = 0
    """How many planes it uses on either side, along Z."""
    tile_side: int = 1024
    """Of the tiles that run fastest on a CPU in a few hundred megabytes."""
    survey_strides: tuple[int, ...] = ()
    """The resolutions at which `survey` looks, if results depend on the whole plane."""
    block_frames: int | None = None
    """How many frames are averaged at most to help it along time. None takes time as Z."""


@dataclass(frozen=True)
class Experiment:
    """The images that are analysed together."""

    count: int
    dtype: np.dtype[Any]
    groups: Sequence[slice]
    """The spans of channels that share their parameters: red, green and blue, or else each."""
    options: Options
    panorama: bool = False
    """Whether their left and right edges meet."""


class Finding(NamedTuple):
    """What an analysis decides for one group of channels."""

    ranges: Sequence[Range]
    noise: float
    parameters: Parameters
    clipped: float
    compressed: float = 0.0
    """The share that lies beyond white, but on a shoulder of the curve."""


class Analyser(Protocol):
    def add(self, cell: Cell) -> None: ...

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        """Decide for each group. `asked` has each channel's range, unless that is left to this."""


@dataclass(frozen=True)
class Group(Generic[P]):
    """A recipe's settings for one group of channels."""

    ranges: Sequence[Range]
    noise: float
    parameters: P
    options: Options


class BlockMean(NamedTuple):
    """Of a block of frames, on the method's own scale."""

    values: NDArray[np.float32]
    counts: NDArray[np.float32]
    """How many frames it holds, in each square of `Needs.alignment` pixels."""
    unrest: NDArray[np.float32]
    """How much they differ there, beyond their noise."""


class Means(NamedTuple):
    blocks: Sequence[BlockMean]
    """N×C×H×W, over the window's rows and columns."""
    planes: NDArray[np.intp]
    """For each of the tile's planes, its number in a block."""
    positions: NDArray[np.float64]
    """For each of the tile's planes, where it lies among the blocks."""

    def of_channels(self, channels: slice) -> "Means":
        return self._replace(blocks=[BlockMean(*(x[:, channels] for x in b)) for b in self.blocks])

    def within(self, part: Region, cell: int) -> "Means":
        rows, columns = (slice(span.start // cell, -(-span.stop // cell)) for span in part)
        blocks = [
            BlockMean(values[..., part[0], part[1]], *(x[..., rows, columns] for x in cells))
            for values, *cells in self.blocks
        ]
        return self._replace(blocks=blocks)


class Removal(NamedTuple):
    """Sums over small blocks of a tile. They stay on its device until it is finished."""

    squares: Value = 0.0
    """Of what was removed."""
    variance: Value = 0.0
    """Of the measured noise."""
    acted: Value = 0.0
    """In so many the bound put something back."""
    blocks: Value = 0.0

    @classmethod
    def of(cls, report: Tensor, core: Region, gaps: Tensor | None) -> "Removal":
        """Sum the bound's report over a tile, but for its gaps."""
        rows, columns = (slice(span.start // STEP, -(-span.stop // STEP)) for span in core)
        own = report[..., rows, columns]
        if gaps is None:
            return cls._make([*own.sum((0, 2, 3)), own[:, 0].numel()])
        present = 1 - shrink(gaps.float(), STEP)
        return cls._make([*(own * present).sum((0, 2, 3)), present.sum()])


@dataclass(frozen=True)
class Window:
    """A tile of one group of channels, with its surroundings."""

    pixels: NDArray[Any]
    """N×C×H×W, in the image's own units. Masked pixels are NaN."""
    core: Region
    """Where the tile lies in each plane."""
    around: NDArray[np.intp] | None
    """A row for each of the tile's planes, with its number among `pixels` in the middle and its
    neighbours' on both sides, mirrored at the ends of the stack. None if planes stand alone."""
    corner: tuple[int, int]
    """The row and column of the whole plane at which `pixels` start."""
    plane_shape: tuple[int, int]
    plane_numbers: NDArray[np.intp]
    """Of the tile's planes, among all those of the image."""
    survey: Any = None
    """None where the method takes none, or the window holds the whole plane."""
    alpha: NDArray[Any] | None = None
    """N×1×H×W, for a method that surveys the window itself."""
    means: Means | None = None
    """Of many frames, if the tile is a part of a movie."""

    def tile(self, planes: Any) -> Any:
        """Return the tile's part of an array or a tensor that is shaped like `pixels`."""
        part = planes[..., self.core[0], self.core[1]]
        return part if self.around is None else part[self.around[:, self.around.shape[1] // 2]]


@dataclass(frozen=True)
class Restored(Generic[L]):
    """A tile that has been through the networks. Setting the tones from here is pointwise."""

    original: NDArray[Any]
    layers: L | None
    """What the networks gave, or None if none had to run."""
    clipped: Value
    missing: NDArray[np.bool_] | None = None
    """Where pixels are not data, and pass through."""
    compressed: Value = 0
    removal: Removal = field(default_factory=Removal)
