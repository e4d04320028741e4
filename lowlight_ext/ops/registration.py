"""Turns a forward and a backward kernel of the core into a differentiable torch op."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from lowlight_ext.ops import native

_NAMESPACE = "lowlight_ext"
_LIBRARY = torch.library.Library(_NAMESPACE, "DEF")


def define(name: str, parameters: str, *, scalar_result: bool) -> Callable[..., Tensor]:
    """Register `torch.ops.lowlight_ext.<name>`, and return the function by which to call it.

    `parameters` is the schema's list, tensors first. The result is a scalar, or else like the
    first tensor.
    """
    tensor_count = parameters.count("Tensor ")
    backward_name = f"{name}_backward"

    def new_result(x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(()) if scalar_result else torch.empty_like(x)

    def run_forward(*arguments: Any) -> Tensor:
        result = native.ready(new_result(*arguments))
        native.call(name, *arguments, result)
        return result

    def new_gradients(wanted: list[bool], _: Tensor, *arguments: Any) -> list[Tensor]:
        pairs = zip(arguments[:tensor_count], wanted, strict=True)
        return [torch.empty_like(tensor) for tensor, is_wanted in pairs if is_wanted]

    def run_backward(wanted: list[bool], *arguments: Any) -> list[Tensor]:
        gradients = [native.ready(each) for each in new_gradients(wanted, *arguments)]
        native.call(backward_name, *arguments, *_spread(gradients, wanted))
        return gradients

    forward_op = _register(name, f"({parameters}) -> Tensor", run_forward, new_result)
    backward_schema = f"(bool[] wanted, Tensor grad, {parameters}) -> Tensor[]"
    backward_op = _register(backward_name, backward_schema, run_backward, new_gradients)

    def refuse_second_derivative(*_: Any) -> NoReturn:
        raise NotImplementedError(
            f"{name} has no second derivative; lowlight_ext.ops.reference.{name} has"
        )

    differentiate = _with_autograd(backward_op, lambda *_: None, refuse_second_derivative)

    def save_inputs(ctx: Any, inputs: tuple[Any, ...], _: Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensor_count])
        ctx.numbers = inputs[tensor_count:]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = list(ctx.needs_input_grad[:tensor_count])
        gradients = differentiate(wanted, grad, *ctx.saved_tensors, *ctx.numbers)
        return *_spread(gradients, wanted), *(None for _ in ctx.numbers)

    apply = _with_autograd(forward_op, save_inputs, backward)

    def fused(*arguments: Any) -> Tensor:
        return forward_op(*arguments) if torch.compiler.is_compiling() else apply(*arguments)

    return fused


def _spread(gradients: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def _register(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CPU")
    _LIBRARY.impl(name, kernel, "CUDA")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_LIBRARY)
    return getattr(getattr(torch.ops, _NAMESPACE), name).default


def _with_autograd(
    op: Any, setup_context: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Give `op` an autograd.Function, both as its autograd kernel and to call directly.

    torch.library.register_autograd would let forward mode return zeros without a word, where a
    Function raises. torch.func needs the Function to be called from outside the dispatcher.
    """

    def forward(*arguments: Any) -> Any:
        # Private, but what torch.library itself uses: `op` would otherwise come back here.
        with torch._C._AutoDispatchBelowAutograd():
            result = op(*arguments)
        return tuple(result) if isinstance(result, list) else result

    def refuse_forward_mode(*_: Any) -> NoReturn:
        raise NotImplementedError(
            f"{op.name()} has no forward-mode derivative; lowlight_ext.ops.reference has"
        )

    # Function.apply inspects this on every call, which is slow unless the answer is ready.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    methods = {
        "forward": forward,
        "setup_context": setup_context,
        "backward": backward,
        "jvp": refuse_forward_mode,
    }
    function: Any = type(
        op.name().partition("::")[2].title().replace("_", ""),
        (torch.autograd.Function,),
        {key: staticmethod(method) for key, method in methods.items()},
    )
    _LIBRARY.impl(op, function.apply, "Autograd")
    return function.apply
