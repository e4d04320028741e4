"""Rules for `torch.vmap`. Each takes the function that does an unbatched call.

The samples of an op on pixels join its batch of images. A loss, which would average over them
all, is called for each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Axes = Sequence[int | None]


def forward(
    call: Callable[..., Tensor], info: Any, axes: Axes, *arguments: Any, scalar_result: bool
) -> tuple[Tensor, int]:
    tensors, numbers = _samples_first(info.batch_size, axes, arguments)
    if not scalar_result:
        outer = tensors[0].shape[:2]
        return call(*(_joined(each, outer) for each in tensors), *numbers).unflatten(0, outer), 0
    if not info.batch_size:
        return call(*(each.flatten(0, 1) for each in tensors), *numbers).expand(0), 0
    return torch.stack([call(*sample, *numbers) for sample in zip(*tensors, strict=True)]), 0


def backward(
    call: Callable[..., Sequence[Tensor]],
    info: Any,
    axes: Sequence[Any],
    wanted: list[bool],
    *arguments: Any,
    scalar_result: bool,
) -> tuple[tuple[Tensor, ...], int]:
    tensors, numbers = _samples_first(info.batch_size, axes[1:], arguments)
    inputs = [each for each, is_wanted in zip(tensors[1:], wanted, strict=True) if is_wanted]
    if not info.batch_size:
        return tuple(map(torch.empty_like, inputs)), 0
    if scalar_result:
        samples = (call(wanted, *sample, *numbers) for sample in zip(*tensors, strict=True))
        return tuple(map(torch.stack, zip(*samples, strict=True))), 0
    outer = tensors[0].shape[:2]
    gradients = call(wanted, *(_joined(each, outer) for each in tensors), *numbers)
    return tuple(
        gradient.unflatten(0, outer).sum_to_size(_with_all_axes(like).shape).reshape(like.shape)
        for gradient, like in zip(gradients, inputs, strict=True)
    ), 0


def _samples_first(
    count: int, axes: Axes, arguments: Sequence[Any]
) -> tuple[list[Tensor], Sequence[Any]]:
    """Return the tensors, each with the samples along its first axis, and the other arguments."""
    tensors = [
        each.expand(count, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(arguments, axes, strict=True)
        if isinstance(each, Tensor)
    ]
    return tensors, arguments[len(tensors) :]


def _with_all_axes(samples: Tensor) -> Tensor:
    """Give what broadcasts to images their four axes."""
    return samples[:, *[None] * (5 - samples.ndim)]


def _joined(samples: Tensor, outer: torch.Size) -> Tensor:
    return _with_all_axes(samples).expand(*outer, -1, -1, -1).flatten(0, 1)
