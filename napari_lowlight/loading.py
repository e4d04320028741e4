"""Loads torch in the background, holding up the window as little as it can."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def load_library() -> list[str]:
    """Import all that enhancing needs, and return the names of the devices."""
    if sys.platform == "linux" and "torch" not in sys.modules:
        _map_torch()
    with _without_collections():
        import torch

        import napari_lowlight.work  # noqa: F401

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if sys.platform == "linux" and accelerator:
        _keep_triton_from_mesa()
    count = torch.accelerator.device_count() if accelerator else 0
    return ["auto", "cpu", *(f"{accelerator.type}:{n}" for n in range(count) if accelerator)]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """torch's many objects would set off full garbage collections, which stop every thread."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            # Together these count the new objects as old ones, which can still be collected.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


def _map_torch() -> None:
    """An import holds Python's lock while torch's libraries start up. A foreign call does not."""
    spec = importlib.util.find_spec("torch")
    assert spec is not None
    assert spec.origin is not None
    dlopen = ctypes.CDLL(None).dlopen
    # In torch's own order and with its flags. If one fails, the import will say why.
    for name, flags in (("libtorch_global_deps.so", os.RTLD_GLOBAL), ("libtorch.so", 0)):
        dlopen(os.fsencode(Path(spec.origin).parent / "lib" / name), os.RTLD_NOW | flags)


def _keep_triton_from_mesa() -> None:
    """On a GPU torch may import Triton, whose LLVM would bind to Mesa's and end the process."""
    process, spec = ctypes.CDLL(None), importlib.util.find_spec("triton")
    if spec and spec.origin and hasattr(process, "LLVMContextCreate"):
        library = Path(spec.origin).parent / "_C" / "libtriton.so"
        process.dlopen(os.fsencode(library), os.RTLD_NOW | os.RTLD_DEEPBIND)
