"""Lets the tones of a stream follow the light, no faster than the picture itself changes.

The tones so far, and those that a frame would get alone, are both tried on a small copy of it. That
says how far they may move without a visible jump, whatever the model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Layout
from lowlight_ext.networks.layers import shrink
from lowlight_ext.pipeline import rendering
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe

_CELLS = 32  # Along the longer side of the small copy.
_UNSEEN = 0.7 / 255  # The tones may move a cell so far in one frame.
_MASKED = (
    0.1  # And by this share of its own change. Those of neighbours may cancel, and hide nothing.
)
_UNDONE = 1.15  # Of a change of the light. A dim scene's goal may be darker than a dark one's.
_CUT = (10 / 255, 22 / 255)  # Over these changes of the typical cell, they become free to jump.
_SWITCHED = (0.15, 0.35)  # The same for the share by which its light changes.
_FASTEST = (
    0.3  # In steady light, this share of the way at most, which evens out the meter's errors.
)


class Look(NamedTuple):
    """All that sets a frame's tones."""

    recipe: Recipe
    surveyed: rendering.Surveys

    def towards(self, other: Self, share: float) -> Self:
        if share >= 1:
            return other
        old, new = self.recipe, other.recipe
        recipe = replace(
            new,
            ranges=_between(old.ranges, new.ranges, share),
            noise=_between(old.noise, new.noise, share),
            curves=tuple(a.towards(b, share) for a, b in zip(old.curves, new.curves, strict=True)),
        )
        return self._replace(recipe=recipe, surveyed=_between(self.surveyed, other.surveyed, share))

    def shown(self, small: NDArray[np.float32], device: str) -> NDArray[np.float32]:
        """Return a `small_copy` with these tones, from 0 to 1."""
        options = replace(self.recipe.options, denoise=0, preserve_range=False, dtype="float32")
        recipe = replace(self.recipe, options=options, input_dtype="float32")
        plan = Plan.of(recipe, (small, layout := Layout.of(small.shape, 0)), device=device)
        return rendering.render(plan, small, layout.whole, rendering.Context(self.surveyed))[0]


def cell_side(shape: Sequence[int]) -> int:
    side = -(-max(shape[2:]) // _CELLS)
    return side - side % _step(side)


def _step(side: int) -> int:
    """Return how far apart the pixels of a cell are taken. So many are plenty."""
    return 1 << max((side // 12).bit_length() - 1, 0)


def small_copy(planes: NDArray[Any]) -> NDArray[np.float32]:
    """Return the means of cells of 1×C×H×W planes, as C×h×w."""
    step = _step(side := cell_side(planes.shape))
    some = ranges.fill_gaps(ranges.unmasked(planes[..., ::step, ::step]))
    values = torch.from_numpy(ranges.cast(some, np.dtype("f4")).copy())
    return shrink(values, side // step)[0].numpy()


class Change(NamedTuple):
    """From one `small_copy` to the next."""

    shown: NDArray[np.float32]
    """Of each cell, under the same tones."""
    light: float
    """The share by which the typical cell has become brighter. It is negative for darker."""

    @classmethod
    def between(cls, before: "Seen", now: "Seen") -> Self:
        old, new = (np.abs(each.small).mean(axis=0, dtype=float) for each in (before, now))
        lit = (larger := np.maximum(old, new)) > 0
        light = float(np.median((new - old)[lit] / larger[lit])) if lit.any() else 0.0
        return cls(np.abs(now.shown - before.shown).max(axis=0), light)

    @property
    def freedom(self) -> float:
        """1 for a cut, or a light that is switched."""
        # Black cells cannot change, and may be half of a night scene.
        cut = np.interp(np.quantile(self.shown, 0.65), _CUT, (0, 1))
        return float(max(cut, np.interp(abs(self.light), _SWITCHED, (0, 1))))

    def share_allowed(self, now: NDArray[np.float32], goal: NDArray[np.float32]) -> float:
        """Return how far the tones may move from one way of showing the cells to another."""
        # They may undo a change of the light, but not add to it.
        undone = (-_UNDONE * self.light * np.sign(goal - now)).clip(0) * np.maximum(now, goal)
        shares = (_UNSEEN + _MASKED * self.shown + undone) / (np.abs(goal - now) + 1e-9)
        return max(min(float(shares.min()), _FASTEST + 5 * abs(self.light), 1), self.freedom)


class Seen(NamedTuple):
    small: NDArray[np.float32]
    shown: NDArray[np.float32]


def _between(old: Any, new: Any, share: float) -> Any:
    """Interpolate whatever is made of numbers. What only one of the two has stays as it is."""
    if old is None or new is None:
        return old if new is None else new
    if isinstance(new, dict):
        return {name: _between(old.get(name), each, share) for name, each in new.items()}
    if isinstance(new, list | tuple):
        parts = [_between(*pair, share) for pair in zip(old, new, strict=True)]
        return getattr(new, "_make", type(new))(parts)
    is_flag = isinstance(new, Tensor) and not new.is_floating_point()
    return new if is_flag else old + share * (new - old)
