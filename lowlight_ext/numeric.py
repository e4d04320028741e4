"""Arithmetic that is written once, for NumPy and for torch.

`enhance` analyses in NumPy, which is quickest on few numbers. An export traces the same lines on
tensors, so they never branch on a value, and no shape depends on one.
"""

import functools
import sys
from typing import Any, NamedTuple, Self

import numpy as np

Value = Any
"""A NumPy array or number, or a tensor."""


def is_tensor(value: Value) -> bool:
    return hasattr(value, "new_tensor")  # Reading a file needs no torch.


def library(value: Value) -> Any:
    """For the functions that both have, such as `log`."""
    return sys.modules["torch"] if is_tensor(value) else np


def tensor(value: Value) -> Value:
    return value if is_tensor(value) else sys.modules["torch"].as_tensor(value)


def like(example: Value, constant: Any) -> Value:
    """Return a number, an array or a tensor as what `example` is."""
    if not is_tensor(example):
        return np.asarray(constant)
    if not is_tensor(constant):
        constant = library(example).as_tensor(constant, dtype=example.dtype, device="cpu")
    return sent(constant, example.device, example.dtype)


def sent(values: Value, device: Any, dtype: Any = None) -> Value:
    """Move a tensor. CUDA takes its own copy at once, and need not first finish its queue."""
    return values.to(device, dtype, non_blocking=device.type == "cuda")


def may_hold(condition: Value) -> bool:
    """Return whether work is needed that only counts `where` the condition holds."""
    return is_tensor(condition) or bool(condition)


def where(condition: Value, chosen: Value, other: Value) -> Value:
    if is_tensor(condition) and isinstance(chosen, float) and isinstance(other, float):
        chosen = condition.double().new_tensor(chosen)  # As in NumPy.
    if is_tensor(condition) or isinstance(condition, np.ndarray):
        return library(condition).where(condition, chosen, other)
    return chosen if condition else other


def _pairwise(name: str, values: tuple[Value, ...]) -> Value:
    for each in values:
        if is_tensor(each):
            return functools.reduce(getattr(library(each), name), [like(each, x) for x in values])
    return functools.reduce(getattr(np, name), values)


def least(*values: Value) -> Value:
    return _pairwise("minimum", values)


def most(*values: Value) -> Value:
    return _pairwise("maximum", values)


def hypot(first: Value, second: Value) -> Value:
    if is_tensor(first) or is_tensor(second):
        return (first**2 + second**2) ** 0.5
    return np.hypot(first, second)


def ratio(part: Value, whole: Value) -> Value:
    """Of a whole that is 0, it is 0."""
    return part / where(whole > 0, whole, np.inf)


def interp(x: Value, known: Any, wanted: Any) -> Value:
    """As NumPy's."""
    if not (tensors := [each for each in (x, known) if is_tensor(each)]):
        return np.interp(x, known, wanted)
    x, known, wanted = (like(tensors[0], each) for each in (x, known, wanted))
    shares = (x[..., None] - known[:-1]) / (known[1:] - known[:-1]).clip(1e-30)
    return wanted[0] + (shares.clip(0, 1) * (wanted[1:] - wanted[:-1])).sum(-1)


def average(values: Value, weights: Value) -> Value:
    """Along the first axis."""
    return (values * weights).sum(0) / weights.sum(0)


def length(values: Value) -> Value:
    return values.new_zeros(()) + values.shape[0] if is_tensor(values) else len(values)


def taken(values: Value, places: Value) -> Value:
    """Index the first axis. Places are rounded down, and held within it."""
    last = length(values) - 1
    if is_tensor(values):
        places = least(like(last, places).clip(0), last).long()
        return values.index_select(0, places.flatten()).reshape(places.shape + values.shape[1:])
    if isinstance(places, np.ndarray):
        return values.take(places.astype(np.intp), 0, mode="clip")
    return values[min(max(int(places), 0), last)]


def ordered(values: Value) -> Value:
    """Along the last axis, like the next."""
    return values.sort().values if is_tensor(values) else np.sort(values)


def order_of(values: Value) -> Value:
    """Ties keep their order."""
    return values.sort().indices if is_tensor(values) else np.argsort(values, kind="stable")


def in_steps(values: Value, steps: float = 2**16 * 1.618) -> Value:
    """Count from the lowest to the highest, so that ties survive a gain or an offset.

    No whole count lies on half a step.
    """
    heights = values - values.min()
    return (ratio(heights, heights.max()) * steps).round()


class Ranked(NamedTuple):
    """A run of sorted values. It may be empty, and its quantiles then mean nothing."""

    values: Value
    start: Value
    size: Value

    @classmethod
    def of(cls, values: Value, wanted: Value = None) -> Self:
        if wanted is None:
            return cls(ordered(values), 0, length(values))
        top = values.max()
        return cls(ordered(where(wanted, values, top)), 0, like(top, wanted.sum()))

    def at(self, ranks: Value) -> Value:
        return taken(self.values, self.start + ranks)

    def quantile(self, share: float) -> Value:
        return self.at(share * (self.size - 1))

    def below(self, level: Value, *, or_at: bool = False) -> Value:
        """Return how many lie below a level."""
        if is_tensor(self.values):
            count = like(
                self.values, (self.values <= level if or_at else self.values < level).sum()
            )
        else:
            count = self.values.searchsorted(level, "right" if or_at else "left")
        return least(most(count - self.start, 0), self.size)

    def first(self, count: Value) -> Self:
        return self._replace(size=count)

    def after(self, count: Value) -> Self:
        return self._replace(start=self.start + count, size=self.size - count)
