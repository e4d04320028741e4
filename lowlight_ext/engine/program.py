"""Records the layers of a `Chain` once, and then runs them all in one native call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowlight_ext.engine import calls, workspace
from lowlight_ext.ops.native import core, to_dlpack

_NONE = -1


class Convolution(NamedTuple):
    """As csrc/inference/layers.h takes it."""

    filters: Any
    bias: Any
    side: int
    outputs: int
    slope: float
    zero_padding: bool
    downsample: bool
    upsample: bool


@dataclass(frozen=True)
class Value:
    """Stands in for a tensor, and records what is done to it. It can do only what a chain may."""

    program: "Program"
    number: int
    shape: Callable[[Sequence[Tensor]], tuple[int, ...]]
    """Given the program's inputs."""
    joined: int = _NONE
    """The value whose channels follow."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any, named: Any = None) -> "Value":
        if function is not torch.cat or named != {"dim": 1}:
            raise TypeError(f"a chain cannot hold {function.__name__}")
        ((first, second),) = given
        return cls(first.program, first.alone(), first.shape, second.alone())

    def alone(self) -> int:
        if self.joined != _NONE:
            raise TypeError("only a convolution's input can be joined")
        return self.number

    def convolve(self, conv: Convolution, residual: "Value | None") -> "Value":
        def shape(inputs: Sequence[Tensor]) -> tuple[int, ...]:
            (count, _, height, width), down, up = self.shape(inputs), conv.downsample, conv.upsample
            return count, conv.outputs, height >> down << up, width >> down << up

        sources = self.number, self.joined, _NONE if residual is None else residual.alone()
        return self.program.add("conv", sources, shape, conv)

    def addcmul(self, change: "Value", gate: "Value") -> "Value":
        return self.program.add("gated", (self.alone(), change.alone(), gate.alone()), self.shape)

    def mean(self, dim: int, keepdim: bool) -> "Value":
        if (dim, keepdim) != (3, True):
            raise TypeError("a chain can average only along rows")
        sources = self.alone(), _NONE, _NONE
        return self.program.add("row_means", sources, lambda inputs: (*self.shape(inputs)[:3], 1))


class Program:
    """What `function` does to so many tensors, in tiles of that `side`."""

    def __init__(self, function: Callable[..., Any], inputs: int, side: int) -> None:
        self._inputs, self.side = inputs, side
        self._layers: list[tuple[str, tuple[int, int, int], Convolution | None]] = []
        self._results: Value | tuple[Value, ...] = function(*map(self._input, range(inputs)))

    def add(
        self,
        kind: str,
        sources: tuple[int, int, int],
        shape: Callable[[Sequence[Tensor]], tuple[int, ...]],
        conv: Convolution | None = None,
    ) -> Value:
        self._layers.append((kind, sources, conv))
        return Value(self, self._inputs + len(self._layers) - 1, shape)

    def __call__(self, inputs: Sequence[Tensor], overwritten: int = 0) -> Any:
        """Return the results, of which the first `overwritten` take the place of inputs."""
        inputs = [calls.channels_last(each) for each in inputs]
        wanted = (self._results,) if isinstance(self._results, Value) else self._results
        results = inputs[:overwritten]
        results += [workspace.empty(value.shape(inputs)) for value in wanted[overwritten:]]
        outputs = [None] * len(self._layers)
        for value, result in zip(wanted, results, strict=True):
            outputs[value.alone() - self._inputs] = to_dlpack(result)
        lent = [to_dlpack(each) for each in inputs]
        core.chain(lent, self._layers, outputs, torch.get_num_threads(), lend_floats)
        return results[0] if isinstance(self._results, Value) else tuple(results)

    def _input(self, number: int) -> Value:
        return Value(self, number, lambda inputs: inputs[number].shape)


def lend_floats(count: int) -> Any:
    return to_dlpack(workspace.empty((1, 1, 1, count)))
