"""Chooses the patches of a plane from which its noise is read."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import numeric
from lowlight_ext.networks.estimator import CONTEXT, SIDE
from lowlight_ext.networks.layers import mirrored
from lowlight_ext.numeric import Value, least, most, where

# How many patches one channel of an experiment gives: one for so many pixels, so that reading them
# costs a tenth of denoising, within limits beyond which the fit gets poor, or hardly better.
_PIXELS_A_PATCH, _FEWEST_PATCHES, MOST_PATCHES = 4000, 64, 224
_FEWEST = 4  # From each image, however many there are.
GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, with no period.
_MARGIN = (CONTEXT - SIDE) // 2
_ROUGH = np.s_[_MARGIN + 1 : -_MARGIN : 4], np.s_[_MARGIN + 2 : -_MARGIN : 4]  # For a first level.
_MOST_FAULTS, _FAULTY = 8, 3  # So many pixels of a patch, if they lie so many ranges out.
_MOST_SATURATED = 0.02  # Of a patch. Its noise is then less than its level would give.
_CHOICE = 4  # So many patches of a photo are looked at for each that is read.


class Patches(NamedTuple):
    pixels: Value
    """N×32×32."""
    mended: Value
    """The same without hot and dead ones."""
    levels: Value
    worth: Value
    """In the fit, from 0 to 1."""
    of_frames: Value
    """Which are differences between frames."""


def patches_of(
    plane: NDArray[Any], count: int, phase: float = 0.5, earlier: NDArray[Any] | None = None
) -> Patches:
    """Choose up to `count` patches of all levels, the more of the bright ones as those are rare.

    Another `phase`, from 0 to 1, chooses others. With an `earlier` frame, every second patch is the
    difference from that, which holds nothing but noise wherever the scene stands still.
    """
    squares, numbers = np.empty((0, CONTEXT, CONTEXT)), np.empty(0)
    none = Patches(squares, squares, numbers, numbers, numbers > 0)
    if min(plane.shape) < SIDE:
        return none
    windows = windows_of(plane, step := _step(plane.size, count))
    rough = windows[..., *_ROUGH].mean((2, 3), dtype=np.float64)
    if not len(finite := np.flatnonzero(np.isfinite(rough))):
        return none
    order = finite[numeric.order_of(numeric.in_steps(rough.ravel()[finite]))]
    ranks, new = _ranks(np.arange(count), len(order), count, phase)
    at: Any = np.unravel_index(numeric.taken(order, ranks[new]), rough.shape)
    own = _read(pixels := windows[at].astype(np.float64), np.fmax.reduce(plane, axis=None))
    if earlier is not None:
        half = np.arange(int(phase < 0.5), len(pixels), 2)
        other = windows_of(earlier, step)[at[0][half], at[1][half]]
        differs = varies(pixels[half] - other)
        half, other = half[differs], other[differs]
        own.levels[half] = _read(pixels[half] / 2 + other / 2, np.inf).levels
        pixels[half] = (pixels[half] - other) / 2**0.5
        own.mended[half] = _without_faults(pixels[half])
        own.of_frames[half] = True
    usable = np.isfinite(own.pixels).all((1, 2)) & varies(own.mended)
    return own if usable.all() else Patches(*(each[usable] for each in own))


def patches_of_tensor(plane: Tensor) -> Patches:
    """Choose those that a `Gatherer` takes of a lone plane. The rest are worth 0."""
    pixels = numeric.length(plane.flatten())
    count = (_wanted(pixels) + 0.5).floor()
    places = (plane.shape[0] // _MARGIN + 1) * (plane.shape[1] // _MARGIN + 1)
    corners, present = _lattice(plane, _step(pixels, count), places)
    rough = _windows(plane, corners, _ROUGH).mean((1, 2))
    order = numeric.order_of(numeric.in_steps(rough).where(present, torch.inf))
    ranks, new = _ranks(torch.arange(MOST_PATCHES).to(plane), present.sum().to(plane), count, 0.5)
    own = _read(_windows(plane, corners[:, numeric.taken(order, ranks)]), plane.max())
    return own._replace(worth=own.worth * (new & varies(own.mended)))


def _wanted(pixels: Value) -> Value:
    return least(most(pixels / _PIXELS_A_PATCH, _FEWEST_PATCHES), MOST_PATCHES)


def _step(pixels: Value, count: Value) -> Value:
    return where(pixels > 2 * count * SIDE**2, SIDE, SIDE // 2)


def _ranks(slots: Value, among: Value, count: Value, phase: float) -> tuple[Value, Value]:
    """Return a rank for each slot, and which are wanted and no repeats."""

    def spread(slots: Value) -> Value:
        shares = (count - 1 - slots + phase).clip(0) / count
        return least(among * (1 - shares**1.6) // 1, among - 1)

    few, ranks = among <= count, spread(slots)
    new = (slots == 0) | (ranks > spread(slots - 1))
    return where(few, slots, ranks), (slots < least(among, count)) & (few | new)


def _read(pixels: Value, top: Value) -> Patches:
    at_top = numeric.like(pixels, middles_of(pixels) == top).mean((1, 2))
    mended = _without_faults(pixels)
    # A few counts always reach their highest, so what looks saturated only weighs less.
    worth = numeric.like(pixels, where(at_top > _MOST_SATURATED, 1e-3, 1.0))
    return Patches(pixels, mended, middles_of(mended).mean((1, 2)), worth, worth < 0)


def _without_faults(patches: Value) -> Value:
    if numeric.is_tensor(patches):
        return _mended(patches)
    # The extremes of its columns show, without sorting it, that nearly every patch has none.
    tops, bottoms = np.sort(patches.max(axis=1)), np.sort(patches.min(axis=1))
    least_range = tops[:, -_MOST_FAULTS - 1] - bottoms[:, _MOST_FAULTS]
    suspect, mended = tops[:, -1] - bottoms[:, 0] > _FAULTY * least_range, patches.copy()
    if suspect.any():
        mended[suspect] = _mended(patches[suspect])
    return mended


def _mended(patches: Value) -> Value:
    """Give hot and dead pixels their patch's median. Lone photons on nothing stay."""
    ordered = numeric.ordered(patches.reshape(-1, CONTEXT**2))[..., None, None]
    low, median, high = (ordered[:, n] for n in (_MOST_FAULTS, CONTEXT**2 // 2, -_MOST_FAULTS - 1))
    faulty = (high > median) & (abs(patches - median) > _FAULTY * (high - low))
    return where(faulty, median, patches)


class Gatherer:
    """Takes patches from the cells of so many `images`."""

    def __init__(self, images: int) -> None:
        self._images, self._parts = images, [patches_of(np.empty((0, 0)), 0)]
        self._earlier: dict[object, NDArray[Any]] = {}

    def add(self, plane: NDArray[Any], place: object, number: int, count: int) -> None:
        """Take one of the `count` cells of an image. Those of one `place` are its frames."""
        if not number:
            self._earlier = {}
        wanted = max(_wanted(plane.size * count * self._images) / self._images, _FEWEST) / count
        # Where cells outnumber patches, some give none.
        if share := int(wanted * (number + 1) + 0.5) - int(wanted * number + 0.5):
            phase = (number * GOLDEN + 0.5) % 1
            self._parts.append(patches_of(plane, share, phase, self._earlier.get(place)))
        self._earlier[place] = plane

    def all(self) -> Patches:
        return Patches(*map(np.concatenate, zip(*self._parts, strict=True)))


def flattest_patches(
    pixels: NDArray[Any], opaque: NDArray[np.bool_] | None, count: int
) -> NDArray[Any]:
    """Return about `count` P×C×32×32 patches of C×H×W pixels: flat ones, of all brightnesses."""
    channels, *sides = pixels.shape
    none = np.empty((0, channels, CONTEXT, CONTEXT), pixels.dtype)
    if min(sides) < SIDE:
        return none
    step = int(_wide_step(np.float64(sides[0]), np.float64(sides[1]), count))
    patches = np.moveaxis(windows_of(pixels, step), 0, 2)
    usable = np.ones(patches.shape[:2], bool)
    if pixels.dtype.kind == "f":
        usable &= np.isfinite(patches).all(axis=(2, 3, 4))
    if opaque is not None:
        usable &= windows_of(opaque, step).all(axis=(2, 3))
    if not usable.any():
        return none
    greens = middles_of(patches)[:, :, channels // 2][usable].astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        chosen, found = _flattest(greens, usable[usable], count)
    return patches[tuple(each[chosen[found]] for each in np.nonzero(usable))]


def flattest_patches_of_tensor(pixels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the same among others, and which they are."""
    step = _wide_step(numeric.length(pixels[0]), numeric.length(pixels[0].T), count)
    corners, present = _lattice(pixels[0], step, 3 * _CHOICE * count + 1)
    greens = middles_of(_windows(pixels[len(pixels) // 2], corners))
    chosen, found = _flattest(greens, present, count)
    return _windows(pixels, corners[:, chosen]).transpose(0, 1), found


def _wide_step(height: Value, width: Value, count: int) -> Value:
    places, wanted = most(height - CONTEXT + 1, 1) * most(width - CONTEXT + 1, 1), _CHOICE * count
    return numeric.library(places).ceil(
        most((places / wanted) ** 0.5, most(height, width) / wanted, SIDE // 2)
    )


def _flattest(greens: Value, present: Value, count: int) -> tuple[Value, Value]:
    """Return the flattest in each group of like brightness, and which groups there are."""
    rows = greens[:, ::2] + greens[:, 1::2]
    binned = rows[..., ::2] + rows[..., 1::2]
    down, across = binned[:, 1:] - binned[:, :-1], binned[..., 1:] - binned[..., :-1]
    roughness = numeric.in_steps(abs(down).sum((1, 2)) + abs(across).sum((1, 2)))
    levels = numeric.in_steps(binned.sum((1, 2))) + roughness / (roughness.max() + 1)
    ranks = numeric.like(greens, numeric.order_of(numeric.order_of(where(present, levels, np.inf))))
    total = numeric.like(greens, present.sum())
    size = most((total / count).round(), 1)
    groups = (ranks - (total - total // size * size)) // size
    members = present & (groups == numeric.like(greens, np.arange(count * 3 // 2 + 1))[:, None])
    return where(members, roughness, np.inf).argmin(1), members.any(1)


def varies(patches: Value) -> Value:
    """Tell of each patch whether its middle holds more than one value."""
    middles = middles_of(patches)
    return (middles != middles[..., :1, :1]).any(-1).any(-1)


def windows_of(planes: NDArray[Any], step: int) -> NDArray[Any]:
    """Return a view of every `step`th patch with its surroundings, along two further axes."""
    if min(planes.shape[-2:]) < CONTEXT:
        margins = [(_MARGIN * (side < CONTEXT),) * 2 for side in planes.shape[-2:]]
        planes = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(planes, (CONTEXT, CONTEXT), (-2, -1))
    return windows[..., ::step, ::step, :, :]


def _lattice(plane: Tensor, step: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """Return the corners of the `windows_of` a plane, and which slots hold one. The rest repeat."""
    sides = torch.stack([numeric.length(plane), numeric.length(plane.T)])
    margins = _MARGIN * (sides < CONTEXT)
    down, across = ((sides + 2 * margins - CONTEXT) // step + 1).clamp_min(0)
    numbers = torch.arange(slots).to(plane)
    present = numbers < down * across
    row = numbers * present // across.clamp_min(1)
    column = numbers * present - row * across
    return (torch.stack([row, column]) * step - margins[:, None]).long(), present


def _windows(
    planes: Tensor, corners: Tensor, part: tuple[slice, slice] = (np.s_[:], np.s_[:])
) -> Tensor:
    rows, columns = (
        mirrored(starts[:, None] + torch.arange(CONTEXT, device=planes.device)[span], side)
        for starts, span, side in zip(corners, part, planes.shape[-2:], strict=True)
    )
    places = rows[:, :, None] * planes.shape[-1] + columns[:, None]
    return planes.flatten(-2).index_select(-1, places.flatten()).unflatten(-1, places.shape)


def middles_of(patches: Value) -> Value:
    return patches[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
