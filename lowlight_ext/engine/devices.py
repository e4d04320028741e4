"""Where the networks run, and the one guard within which they do."""

import contextlib
import functools
import os
import re
import sys
import threading
import warnings
from typing import Any

import torch
from torch.nn import functional as F

from lowlight_ext.engine.precision import FullPrecision, may_round
from lowlight_ext.ops.native import quiet_fallback

_CPU = torch.device("cpu")
# Only CUDA's allocator raises torch.OutOfMemoryError. These are the words of the others: Apple's,
# the CPU's on Unix and on Windows, cuBLAS's and cuDNN's.
_NO_MEMORY = re.compile(
    "out of memory|Invalid buffer size|can't allocate memory|not enough memory|ALLOC(ATION)?_FAILED"
)
_locks: dict[torch.device, threading.RLock] = {}


def choose_device(device: str | torch.device) -> torch.device:
    """Return the device of that name, or for "auto" the accelerator if there is one that works."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if isinstance(device, str) and device == "auto":
        return _indexed(accelerator) if accelerator and _works(accelerator) else _CPU
    advice = "pass 'auto', 'cpu'" + (f" or '{accelerator.type}'" if accelerator else "")
    if not isinstance(device, str | torch.device):
        raise TypeError(f"device cannot be {device!r}: {advice}")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ValueError(f"device '{device}' is unknown: {advice}") from None
    if chosen.type == "cpu":
        return _CPU
    present = accelerator is not None and chosen.type == accelerator.type
    if not present or (chosen.index or 0) >= torch.accelerator.device_count():
        raise ValueError(f"device '{device}' is not available: {advice}")
    try:
        _try_out(chosen)
    except (RuntimeError, MemoryError) as error:
        raise ValueError(f"device '{device}' cannot run ({_cause(error)}): pass 'cpu'") from error
    return _indexed(chosen)


def exclusive(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Give an accelerator to one thread at a time. Never wait for another thread within this.

    Apple's ends the process if two use it, and on any other their tiles would compete for memory.
    """
    if device.type == "cpu":
        return contextlib.nullcontext()
    return _locks.setdefault(device, threading.RLock())


class _Running(contextlib.ExitStack):
    """From Python 3.12, a generator would keep the error in a cycle, and with it the tensors."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(None, None, None)
        if isinstance(error := failure[1], RuntimeError) and (
            isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error))
        ):
            raise MemoryError(f"out of memory on {self._device}") from error


def running(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Run networks without gradients, in full float32, whatever the caller has told torch.

    It changes nothing for other threads. Any lack of memory comes out as a `MemoryError`.
    """
    guards = [exclusive(device), quiet_fallback(), torch.inference_mode()]
    for kind in {"cpu", device.type}:
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            guards.append(torch.autocast(kind, enabled=False))
    # These two slow every call of torch. A default device is a mode, which the first test sees.
    if torch.overrides.has_torch_function((None,)):
        guards.append(_CPU)
    if may_round(device):
        guards.append(FullPrecision())
    with contextlib.ExitStack() as entered:
        for guard in guards:
            entered.enter_context(guard)
        stack = _Running(device)
        stack.push(entered.pop_all())
    return stack


@functools.cache
def _works(accelerator: torch.device) -> bool:
    try:
        _try_out(accelerator)
    except (RuntimeError, MemoryError) as error:
        message = f"the CPU does the work, as {accelerator} cannot run: {_cause(error)}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return False
    return True


@functools.cache
def _try_out(device: torch.device) -> None:
    """torch calls a GPU available even if it has no code for it, or the GPU has no room left."""
    device = _indexed(device)
    with running(device):
        ones = torch.ones(1, 4, 8, 8, dtype=torch.float32, device=device)
        (F.conv2d(ones, ones[..., :3, :3], padding=1) @ ones).cpu()


def _indexed(device: torch.device) -> torch.device:
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    return torch.device(device.type, index)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _forget_accelerators() -> None:
    """CUDA does not survive a fork, so the child has to find out anew what it can use."""
    _works.cache_clear()
    _try_out.cache_clear()
    _locks.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_accelerators)
