"""Stands in for tensors, and writes what is done to them on a native tape.

A `Traced` holds the address of each of its numbers. Whatever only moves numbers, such as slicing,
padding or joining, is done to the addresses by torch itself, and costs the tape no step.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_MOVES = {
    *("chunk", "expand", "expand_as", "flatten", "flip", "permute", "reshape", "split"),
    *("tensor_split", "transpose", "unbind", "unflatten", "unfold", "unsqueeze"),
}
# All numbers are float32 on the tape, also truths and places.
_CASTS = {"contiguous", "detach", "double", "float", "long", "to"}
_STEPS = {
    *("add", "div", "eq", "exp", "expm1", "floor", "log", "log1p", "lt", "maximum", "minimum"),
    *("mul", "round", "sqrt", "sub"),
}
_FACTORIES = {"new_ones", "new_tensor", "new_zeros", "ones_like"}
_ALIASES = {
    **{"__add__": "add", "__mul__": "mul", "__sub__": "sub", "__truediv__": "div"},
    **{"clamp_max": "minimum", "clamp_min": "maximum", "clip": "clamp", "view": "reshape"},
    **{"all": "amin", "any": "amax", "max": "amax", "min": "amin"},
}


def _operator(name: str, *, swapped: bool = False) -> Callable[["Traced", Any], Any]:
    return lambda *pair: _apply(name, *(reversed(pair) if swapped else pair))


def _in_place(name: str) -> Callable[["Traced", Any], Any]:
    def operator(own: "Traced", other: Any) -> "Traced":
        own[...] = _apply(name, own, other)
        return own

    return operator


class Traced:
    """It has those of a tensor's methods that our analyses use. None can tell its values."""

    dtype, device = torch.float32, torch.device("cpu")
    is_cpu = requires_grad = False  # So that nothing hands it to NumPy.
    __array_ufunc__ = None

    def __init__(self, tape: Any, addresses: Tensor) -> None:
        self.tape, self.addresses, self.shape = tape, addresses, addresses.shape

    @classmethod
    def at(cls, tape: Any, start: int, shape: Sequence[int]) -> "Traced":
        return cls(tape, torch.arange(start, start + math.prod(shape), device="cpu").view(shape))

    def on_tape(self, value: Any) -> "Traced":
        """Return any tensor or number as a part of the same tape."""
        if isinstance(value, Traced):
            return value
        numbers = np.asarray(value.detach() if isinstance(value, Tensor) else value, np.float32)
        return self.at(self.tape, self.tape.constant(numbers.ravel()), numbers.shape)

    def step(
        self, name: str, operands: Sequence[Any], sides: Sequence[int], shape: Sequence[int]
    ) -> "Traced":
        """Record one of csrc/cpu/tape.h, whose result has that `shape`."""
        addresses = [self.on_tape(each).addresses.reshape(-1).numpy() for each in operands]
        return self.at(self.tape, self.tape.add(name, addresses, [*sides, 1, 1, 1][:4]), shape)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any, named: Any = None) -> Any:
        if function is Tensor.where:  # The method has its condition second.
            given = given[1], given[0], given[2]
        return _apply(function.__name__, *given, **named or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("T", "mT"):
            return Traced(self.tape, getattr(self.addresses, name))
        return functools.partial(_apply, name, self)

    def __getitem__(self, index: Any) -> "Traced":
        if isinstance(index, Traced):
            return self.step("take", (self, index), (len(self), index.shape.numel()), index.shape)
        return Traced(self.tape, self.addresses[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.addresses[index] = self.on_tape(value).addresses

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return iter(self.unbind())

    def __bool__(self) -> bool:
        raise TypeError("a tape cannot branch on a value")

    def where(self, condition: Any, other: Any) -> "Traced":
        return _pointwise("where", self.on_tape(condition), self, other)

    def __neg__(self) -> Any:
        return self * -1

    def __invert__(self) -> Any:
        return 1 - self

    def __abs__(self) -> Any:
        return self.maximum(-self)

    def __ne__(self, other: object) -> Any:
        return 1 - self.eq(other)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = __and__ = __rand__ = _operator("mul")
    __or__ = __ror__ = _operator("maximum")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __eq__, __pow__, __matmul__ = _operator("eq"), _operator("pow"), _operator("matmul")
    __iadd__, __isub__ = _in_place("add"), _in_place("sub")


def _apply(name: str, first: Any, *given: Any, **named: Any) -> Any:
    name, parts = _ALIASES.get(name, name), first if name in ("cat", "stack") else [first]
    own = next(each for each in (*parts, *given) if isinstance(each, Traced))
    if name in _CASTS:
        return first if first is own else first.float()
    if name in _FACTORIES:
        like = torch.empty(own.shape, dtype=own.dtype, device=own.device)
        return getattr(torch if name.endswith("_like") else Tensor, name)(like, *given, **named)
    if name in ("cat", "stack"):
        addresses = [own.on_tape(each).addresses for each in parts]
        return Traced(own.tape, getattr(torch, name)(addresses, *given, **named))
    if name in _MOVES:
        others = (each.addresses if isinstance(each, Traced) else each for each in given)
        moved = getattr(own.on_tape(first).addresses, name)(*others, **named)
        if isinstance(moved, Tensor):
            return Traced(own.tape, moved)
        return tuple(Traced(own.tape, each) for each in moved)
    if name in _STEPS:
        return _pointwise(name, own.on_tape(first), *given)
    if name not in _COMPOSED:
        raise TypeError(f"a tape cannot hold {name}")
    return _COMPOSED[name](own.on_tape(first), *given, **named)


def _pointwise(name: str, first: Traced, *others: Any) -> Traced:
    operands = [first, *map(first.on_tape, others)]
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    return first.step(name, [each.expand(shape) for each in operands], [math.prod(shape)], shape)


def _reduced(name: str, x: Traced, dim: Any = None, keepdim: bool = False) -> Traced:
    every = np.arange(len(x.shape))
    axes = every if dim is None else np.sort(every[np.atleast_1d(dim)])
    first, stop = (axes[0], axes[-1] + 1) if len(axes) else (0, 0)
    if stop - first != len(axes):
        raise TypeError("a tape reduces only axes that lie side by side")
    before, among, after = x.shape[:first], x.shape[first:stop], x.shape[stop:]
    shape = *before, *[1] * len(among) * keepdim, *after
    return x.step(name, [x], [each.numel() for each in (before, among, after)], shape)


def _mean(x: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    total = x.sum(dim, keepdim)
    return total / (x.shape.numel() // total.shape.numel())


def _along(name: str, x: Traced, dim: int = -1) -> Any:
    rows = x.transpose(dim, -1)
    sides = rows.shape[:-1].numel(), rows.shape[-1]
    return x.step(name, [rows], sides, rows.shape).transpose(dim, -1)


def _values(name: str, x: Traced, dim: int = -1) -> Any:
    """Of the pair that torch returns, a tape has only this half."""
    return SimpleNamespace(values=_along(name, x, dim))


def _matmul(x: Traced, other: Any) -> Any:
    y = x.on_tape(other)
    (rows, depth), width = x.shape[-2:], y.shape[-1]
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    if len(y.shape) == 2:
        sides, operands = (1, math.prod(batch) * rows, depth, width), [x, y]
    else:
        sides = math.prod(batch), rows, depth, width
        operands = [each.expand(*batch, -1, -1) for each in (x, y)]
    return x.step("matmul", operands, sides, (*batch, rows, width))


def _linear(x: Traced, weight: Tensor, bias: Tensor | None = None) -> Any:
    return x @ weight.T if bias is None else x @ weight.T + bias


def _conv2d(x: Traced, weight: Tensor, bias: Tensor, stride: Any, padding: Any, *_: Any) -> Any:
    """Of the square, undilated kind."""
    side, padded = weight.shape[3], _pad(x, [padding[0]] * 4)
    windows = padded.unfold(2, side, stride[0]).unfold(3, side, stride[0]).permute(0, 1, 4, 5, 2, 3)
    sums = x.on_tape(weight.flatten(1)) @ windows.flatten(4).flatten(1, 3) + bias[:, None]
    return sums.unflatten(2, windows.shape[4:])


def _pad(x: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    fill = int(x.on_tape(value or 0).addresses) if mode == "constant" else None
    return Traced(x.tape, F.pad(x.addresses.double(), pad, mode, fill).long())


def _avg_pool2d(x: Traced, side: int, **_: Any) -> Any:
    """Of squares that fit."""
    rows = x.unflatten(2, (-1, side)).sum(3).unflatten(3, (-1, side))
    return functools.reduce(_operator("add"), rows.unbind(4)) / side**2


def _pow(x: Traced, exponent: float) -> Any:
    if exponent < 0:
        return 1 / x**-exponent
    if exponent == 0.5:
        return x.sqrt()
    if not exponent or exponent % 1:
        raise TypeError("a tape has only whole powers and square roots")
    return functools.reduce(_operator("mul"), [x] * int(exponent))


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


def _softmax(x: Traced, dim: int) -> Any:
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


def _tanh(x: Traced) -> Any:
    grown = (2 * x.minimum(20)).expm1()
    return grown / (grown + 2)


def _scatter_add(x: Traced, dim: int, places: Traced, weights: Traced) -> Any:
    if dim not in (-1, len(x.shape) - 1):
        raise TypeError("a tape scatters only along the last axis")
    sides = x.shape[:-1].numel(), places.shape[-1], x.shape[-1]
    return x + x.step("count", (places, weights), sides, x.shape)


def _diff(x: Traced, dim: int) -> Any:
    before = (slice(None),) * (dim % len(x.shape))
    return x[*before, 1:] - x[*before, :-1]


_COMPOSED: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_reduced, name) for name in ("amax", "amin", "sum")},
    **{name: functools.partial(_along, name) for name in ("argsort", "cumsum")},
    **{name: functools.partial(_values, name) for name in ("cummin", "sort")},
    **{
        each.__name__[1:]: each
        for each in (_avg_pool2d, _clamp, _conv2d, _diff, _linear, _matmul, _mean, _pad, _pow)
    },
    "abs": abs,
    "lerp": lambda x, other, share: x + share * (other - x),
    "norm": lambda x, **named: x.square().sum(**named).sqrt(),
    "relu": lambda x: x.maximum(0),
    "scatter_add": _scatter_add,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "silu": lambda x, **_: x / (1 + (-x).exp()),
    "softmax": _softmax,
    "softplus": lambda x: x.relu() + (-abs(x)).exp().log1p(),
    "square": lambda x: x * x,
    "tanh": _tanh,
    "where": functools.partial(_pointwise, "where"),
}
