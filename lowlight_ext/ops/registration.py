"""Turns a forward and a backward kernel of the core into a differentiable torch op."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import torch
from torch import Tensor

from lowlight_ext.ops import batching, native, reference

_NAMESPACE = "lowlight_ext"
_LIBRARY = torch.library.Library(_NAMESPACE, "DEF")


def define(
    name: str,
    parameters: str,
    *,
    result: Literal["scalar", "per image", "pixels"],
    plain: Callable[..., Tensor] | None = None,
    kernel: str = "",
) -> Callable[..., Tensor]:
    """Register `torch.ops.lowlight_ext.<name>`, and return the function by which to call it.

    `parameters` is the schema's list, tensors first. The result is a scalar, N×1×1×1, or like the
    first tensor. `plain` is the op in plain torch, if its reference takes other arguments, and
    `kernel` its name in the core, if that is another.
    """
    plain, kernel = plain or getattr(reference, name), kernel or name
    tensor_count = parameters.count("Tensor ")
    backward_name = f"{name}_backward"

    def new_result(x: Tensor, *_: Any) -> Tensor:
        if result == "pixels":
            return torch.empty_like(x)
        return x.new_empty(() if result == "scalar" else (x.shape[0], 1, 1, 1))

    def run_forward(*arguments: Any) -> Tensor:
        output = native.ready(new_result(*arguments))
        native.call(kernel, *arguments, output)
        return output

    def new_gradients(wanted: list[bool], _: Tensor, *arguments: Any) -> list[Tensor]:
        pairs = zip(arguments[:tensor_count], wanted, strict=True)
        return [torch.empty_like(tensor) for tensor, is_wanted in pairs if is_wanted]

    def run_backward(wanted: list[bool], *arguments: Any) -> list[Tensor]:
        gradients = [native.ready(each) for each in new_gradients(wanted, *arguments)]
        native.call(f"{kernel}_backward", *arguments, *_spread(gradients, wanted))
        return gradients

    forward_op = _register(name, f"({parameters}) -> Tensor", run_forward, new_result)
    backward_schema = f"(bool[] wanted, Tensor grad, {parameters}) -> Tensor[]"
    backward_op = _register(backward_name, backward_schema, run_backward, new_gradients)

    forward_rule, backward_rule = (
        functools.partial(rule, scalar_result=result == "scalar")
        for rule in (batching.forward, batching.backward)
    )
    differentiate = _function(
        backward_op,
        lambda *_: None,
        lambda *_: _refuse(kernel, "second derivative"),
        backward_rule,
        kernel,
    )

    def save_inputs(ctx: Any, inputs: tuple[Any, ...], _: Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensor_count])
        ctx.numbers = inputs[tensor_count:]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = list(ctx.needs_input_grad[:tensor_count])
        gradients = differentiate(wanted, grad, *ctx.saved_tensors, *ctx.numbers)
        return *_spread(gradients, wanted), *(None for _ in ctx.numbers)

    apply = _function(forward_op, save_inputs, backward, forward_rule, kernel)

    def in_a_graph(*arguments: Any) -> Tensor:
        # ONNX has no such op, and torch.func takes no Function from within the dispatcher.
        if _is_transformed():
            return plain(*arguments)
        return apply(*arguments)

    _LIBRARY.impl(forward_op, in_a_graph, "Autograd")
    _LIBRARY.impl(backward_op, differentiate, "Autograd")
    _LIBRARY.impl(
        backward_op, lambda *_: _refuse(kernel, "rule for is_grads_batched or vectorize"), "Batched"
    )
    torch.library.register_vmap(
        forward_op, functools.partial(forward_rule, forward_op), lib=_LIBRARY
    )

    def fused(*arguments: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return forward_op(*arguments)
        # A trace cannot save a Function, nor pass an op the sizes that it follows as tensors.
        if torch.jit.is_tracing() and not _exports_to_onnx():  # type: ignore[attr-defined]
            has_sizes = any(isinstance(each, Tensor) for each in arguments[tensor_count:])
            return plain(*arguments) if has_sizes else forward_op(*arguments)
        # A Function costs more than the kernel does on a thumbnail.
        if torch.is_inference_mode_enabled() and not _is_transformed():
            return forward_op(*arguments)
        try:
            return plain(*arguments) if _exports_to_onnx() else apply(*arguments)
        except RuntimeError as error:
            if "Functionalize rule" in str(error):
                _refuse(kernel, "rule for torch.func.functionalize")
            raise

    return fused


def _refuse(name: str, missing: str) -> NoReturn:
    raise NotImplementedError(f"{name} has no {missing}; lowlight_ext.ops.reference.{name} has")


def _is_transformed() -> bool:
    return _exports_to_onnx() or torch._C._are_functorch_transforms_active()


def _exports_to_onnx() -> bool:
    """torch.onnx is slow to import, and cannot be at work before it has been."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _spread(gradients: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def _register(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CPU")
    _LIBRARY.impl(name, kernel, "CUDA")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_LIBRARY)
    return getattr(getattr(torch.ops, _NAMESPACE), name).default


def _function(
    op: Any,
    setup_context: Callable[..., None],
    backward: Callable[..., Any],
    batching_rule: Callable[..., Any],
    public_name: str,
) -> Callable[..., Any]:
    """Wrap `op` in an autograd.Function, both for its autograd kernel and to call directly.

    torch.library.register_autograd would let forward mode return zeros without a word, where a
    Function raises. torch.func needs the Function to be called from outside the dispatcher.
    """

    def forward(*arguments: Any) -> Any:
        # Private, but what torch.library itself uses: `op` would otherwise come back here.
        with torch._C._AutoDispatchBelowAutograd():
            result = op(*arguments)
        return tuple(result) if isinstance(result, list) else result

    name = op.name().partition("::")[2]
    # Function.apply inspects this on every call, which is slow unless the answer is ready.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    methods = {
        "forward": forward,
        "setup_context": setup_context,
        "backward": backward,
        "jvp": lambda *_: _refuse(public_name, "forward-mode derivative"),
        "vmap": lambda *arguments: batching_rule(apply, *arguments),
    }
    function: Any = type(
        name.title().replace("_", ""),
        (torch.autograd.Function,),
        {key: staticmethod(method) for key, method in methods.items()},
    )
    apply: Callable[..., Any] = function.apply
    return apply
