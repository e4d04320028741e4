"""Calls the compiled core, and knows on which devices it runs."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from lowlight_ext import _native as core

__all__ = ["call", "core", "cuda_problem", "has_kernels", "quiet_fallback", "ready", "to_dlpack"]

_LARGE_BYTES = 2**23
_quiet = ContextVar("quiet", default=False)

# torch has no public way to name a library with its thread pool. Windows looks for a symbol in
# the very library, and the others also in those that it links to.
_THREAD_POOL = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__


def _borrow_threads(library: str) -> None:
    try:
        core.borrow_threads(library)
    except RuntimeError as error:
        message = f"lowlight_ext's kernels run on one thread with torch {torch.__version__}"
        warnings.warn(f"{message}: {error}", RuntimeWarning, stacklevel=2)


_borrow_threads(_THREAD_POOL)
if sys.platform != "win32":
    # A forked child inherits OpenMP's pool without its threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=functools.partial(torch.set_num_threads, 1))


def call(name: str, *arguments: Any) -> None:
    """Run an op of the core on the device and current stream of its first argument."""
    device = arguments[0].device

    def allocate(size: int) -> Any:
        return to_dlpack(torch.empty((size + 7) // 8, dtype=torch.float64, device=device))

    kernel = getattr(core, name)
    passed = [to_dlpack(each) if isinstance(each, torch.Tensor) else each for each in arguments]
    if device.type == "cpu":
        kernel(allocate, 0, *passed)
    else:
        with torch.cuda.device(device):
            kernel(allocate, torch.cuda.current_stream().cuda_stream, *passed)


def ready(output: torch.Tensor) -> torch.Tensor:
    """Prepare a new, dense tensor for being filled."""
    if output.nbytes >= _LARGE_BYTES and output.is_cpu:
        core.prefer_huge_pages(output.data_ptr(), output.nbytes)
    return output


def cuda_problem(index: int) -> str:
    """Say why the kernels cannot run on a GPU, or return an empty string if they can."""
    if torch.version.hip:
        return "this torch is built for ROCm"
    with torch.cuda.device(index):
        return core.cuda_problem(index)


@contextlib.contextmanager
def quiet_fallback() -> Iterator[None]:
    """Meanwhile, this thread is not warned of missing kernels: it did not ask for the ops."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@functools.cache
def _runs_on_gpu(index: int, quiet: bool) -> bool:
    if (problem := cuda_problem(index)) and not quiet:
        message = f"lowlight_ext's ops use plain torch on cuda:{index}, which is slower: {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return not problem


def has_kernels(device: torch.device) -> bool:
    """Return whether the core runs on `device`. Warns once for a GPU on which it does not."""
    kind = device.type
    return kind == "cpu" or (kind == "cuda" and _runs_on_gpu(device.index, _quiet.get()))


# What torch.compiler.assume_constant_result does, without its second-long import of the compiler.
has_kernels._dynamo_marked_constant = True  # type: ignore[attr-defined]
