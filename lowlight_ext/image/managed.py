"""Shows a photo to the models as sRGB, and puts the result into the colour space of its output.

What sRGB cannot hold goes round the model, so neither gamut nor highlights are clipped.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, Sink, Source
from lowlight_ext.image.colour_space import ColourSpace
from lowlight_ext.image.ranges import cast, dtype_white
from lowlight_ext.image.storage import chunks_of
from lowlight_ext.image.transfer_curves import light_to_srgb, rolled_off, srgb_to_light

_ROUNDING = 1e-5  # Relative, of float32 on the way to sRGB and back.
_DARKEST = 1e-9
_PIECE = 2**14
_WHITE = 1.001  # With the rounding in a profile.
# The higher, the less colour noise returns, and the sooner a colour that fades loses its gamut.
_SATURATION_POWER = 3


@dataclass(frozen=True)
class InSrgb:
    """Samples in `space`, along `axis`, read as sRGB. Any further one is alpha."""

    source: Source
    space: ColourSpace
    axis: int | None
    dtype: np.dtype[Any]
    peak: float = 1
    """Light up to this is rolled off to white, and more is clipped."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return chunks_of(self.source)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        colours, alpha = self.stored(index)
        values = _in_pieces(self._shown, colours)
        return self.arranged(values, alpha, index, self.dtype, dtype_white(self.dtype))

    def _shown(self, colours: NDArray[Any]) -> NDArray[Any]:
        return light_to_srgb(rolled_off(self.space.to_light(colours), self.peak).clip(0, 1))

    def stored(self, index: Index) -> list[NDArray[Any]]:
        """Return the colours and the alpha at `index`, with their channels first."""
        if self.axis is not None:
            index = (*index[: self.axis], slice(0, self.shape[self.axis]), *index[self.axis + 1 :])
        return np.split(self.channels_first(self.source[index]), [self.space.channels])

    def channels_first(self, pixels: NDArray[Any]) -> NDArray[Any]:
        first = pixels[None] if self.axis is None else np.moveaxis(pixels, self.axis, 0)
        return np.ascontiguousarray(first)

    def arranged(
        self,
        values: NDArray[Any],
        alpha: NDArray[Any],
        index: Index,
        dtype: np.dtype[Any],
        white: float,
    ) -> NDArray[Any]:
        """Undo `stored`, for colours from 0 to 1."""
        opacity = alpha * (white / dtype_white(alpha.dtype))
        pixels = np.concatenate([cast(values * white, dtype), cast(opacity, dtype)])
        if self.axis is None:
            return pixels[0]
        return np.moveaxis(pixels[index[self.axis]], 0, self.axis)


def peak_of(image: InSrgb, blocks: Iterable[Index]) -> float:
    """Return the light of the highest sample, if that can be more than white."""
    dtype, space = image.source.dtype, image.space
    if not space.hdr and dtype.kind != "f":
        return 1.0
    parts = (image.stored(block)[0] for block in blocks)
    highest = max(part.max(initial=0, where=np.isfinite(part)) for part in parts)
    peak = float(space.to_light(np.full((space.channels, 1), highest, dtype)).max())
    return peak if peak > _WHITE else 1.0


@dataclass(frozen=True)
class FromSrgb:
    """Takes the result for `seen`, as sRGB from 0 to 1, and writes it in `space`."""

    sink: Sink
    seen: InSrgb
    space: ColourSpace
    dtype: np.dtype[Any]
    white: float
    peak: float
    """As for `InSrgb`."""

    def __setitem__(self, index: Index, result: NDArray[Any]) -> None:
        colours, alpha = self.seen.stored(index)
        values = _in_pieces(self._coded, colours, self.seen.channels_first(result)[: len(colours)])
        self.sink[index] = self.seen.arranged(values, alpha, index, self.dtype, self.white)

    def _coded(self, colours: NDArray[Any], result: NDArray[Any]) -> NDArray[Any]:
        light = self.seen.space.to_light(colours)
        before, after = light.clip(0, 1), srgb_to_light(result)
        whole = after + np.maximum(light - 1, 0) + np.minimum(light, 0) * _carried(before, after)
        values = self.space.from_light(rolled_off(whole, self.peak), self.dtype)
        if self.space == self.seen.space and self.peak <= 1:
            same = (np.abs(after - before) <= _ROUNDING * before + _DARKEST).all(axis=0)
            if same.any():
                values = np.where(same, colours / dtype_white(colours.dtype), values)
        return values


def _in_pieces(convert: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> NDArray[Any]:
    """Convert a few pixels at a time, so that the many steps stay in the processor's cache."""
    rows = [array.reshape(len(array), -1) for array in arrays]
    values = np.empty(rows[0].shape, np.result_type(rows[0], np.float32))
    for start in range(0, values.shape[1], _PIECE):
        piece = slice(start, start + _PIECE)
        values[:, piece] = convert(*(each[:, piece] for each in rows))
    return values.reshape(arrays[0].shape)


def _carried(before: NDArray[Any], after: NDArray[Any]) -> NDArray[Any]:
    """Return the factor for what a colour has beyond the gamut, which follows the pixel's gain.

    Where the result is far from the edge of the gamut, that part was noise and has been removed.
    """
    brightest = np.maximum(after.max(axis=0), _DARKEST)
    saturation = (1 - after.min(axis=0) / brightest).clip(0, 1)
    return brightest / np.maximum(before.max(axis=0), _DARKEST) * saturation**_SATURATION_POWER
