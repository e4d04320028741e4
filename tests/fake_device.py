"""An accelerator for the tests. It computes on the CPU, and has the faults of real ones.

Like Apple's it has no float64 or uint16, fails under two threads, and raises a plain RuntimeError
when it is full. Like NVIDIA's it can round to TF32. It counts what crosses its bus.
"""

import functools
import sys
import threading
import time
import types
import weakref
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves, tree_map

from lowlight_ext import methods
from lowlight_ext.engine import devices, precision

NAME = "privateuseone"
aten = torch.ops.aten
_COPIES = {aten.copy_, aten._copy_from, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READING = {aten._local_scalar_dense, aten.nonzero}
PRODUCTS = {aten.mm, aten.bmm, aten.mv, aten.addmm, aten.dot}


@dataclass
class State:
    nvidia: bool = False
    """Whether it has float64, and follows torch's switches for TF32."""
    failure: Exception | None = None
    """What every call raises."""
    capacity: float = float("inf")
    """In bytes."""
    used: int = 0
    peak: int = 0
    calls: int = 0
    up: Counter = field(default_factory=Counter)
    """Bytes, by dtype."""
    down: Counter = field(default_factory=Counter)
    waits: int = 0
    """How often the host has read a result while work was queued."""
    queued: bool = False
    busy: threading.Lock = field(default_factory=threading.Lock)

    def allocate(self, storage):
        if hasattr(storage, "counted"):
            return
        size = storage.nbytes()
        if self.used + size > self.capacity:
            raise RuntimeError(f"MPS backend out of memory (MPS allocated: {self.used} bytes)")
        storage.counted, self.used = True, self.used + size
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, lambda: setattr(self, "used", self.used - size))


state = State()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        if held.dtype == torch.uint16 or (held.dtype == torch.float64 and not state.nvidia):
            raise TypeError(f"this device has no {held.dtype}")
        state.allocate(held.untyped_storage())
        with torch.inference_mode(held.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, held.shape, held.stride(), dtype=held.dtype, device=f"{NAME}:0"
            )
        tensor.held = held
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force):
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode, an op that is made of others arrives whole.
        if (parts := op.decompose(*args, **kwargs)) is not NotImplemented:
            return parts
        return _call(op, *args, **kwargs)


def _call(op, *args, **kwargs):
    if state.failure:
        state.calls += 1
        raise state.failure
    if not state.busy.acquire(blocking=False):
        raise SystemError("two threads used the device at once")
    try:
        state.calls += 1
        time.sleep(0)  # Lets another thread in.
        return _compute(op, args, kwargs)
    finally:
        state.busy.release()


def _compute(op, args, kwargs):
    kind, target = op.overloadpacket, kwargs.get("device")
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if kind is aten._copy_from:
        op, args = aten.copy_.default, (args[1], args[0])
    if kind not in _COPIES:
        checked = [args[0], *args[2:3]] if kind in _INDEXING else tensors
        if any(not isinstance(each, OnDevice) and each.ndim for each in checked):
            raise RuntimeError(f"{op} expected all tensors to be on the same device")
    if op is aten.median.dim and state.nvidia and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError("median with indices does not have a deterministic implementation")
    held, named = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    if target is not None:
        named["device"] = torch.device("cpu")
    if _takes_tf32(kind, args, kwargs) and held[0].dtype == torch.float32:
        held = tree_map(lambda x: _tf32(x) if isinstance(x, torch.Tensor) else x, held)
    result = op(*held, **named)

    to_host = (target is not None and target.type == "cpu") or (
        kind in _COPIES and kind is not aten._to_copy and not isinstance(args[0], OnDevice)
    )
    if to_host or kind in _READING:
        state.waits, state.queued = state.waits + state.queued, False
    elif not op.is_view:
        state.queued = True
    if op._schema.is_mutable:
        result = kwargs.get("out", args[0])
    elif target is None or target.type == NAME:
        result = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, result)
    if kind in _COPIES:
        source = args[0] if kind is aten._to_copy else args[1]
        if isinstance(source, OnDevice) != isinstance(result, OnDevice):
            bus = state.down if isinstance(source, OnDevice) else state.up
            bus[source.dtype] += source.numel() * source.element_size()
    return result


def _takes_tf32(kind, args, kwargs):
    if not state.nvidia:
        return False
    if kind is aten._convolution:
        return kwargs.get("allow_tf32", args[-1])
    if kind is aten.convolution:
        return torch.backends.cudnn.conv.fp32_precision == "tf32"
    return kind in PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _tf32(tensor):
    """Round to ten bits of mantissa."""
    return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class _Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        return torch._C._autograd.DeviceType.PrivateUse1


@functools.cache
def _register():
    """This lasts, but leaves torch's own choice of an accelerator as it was."""
    torch._C._acc.register_python_privateuseone_device_guard(guard := _Guard())
    library = torch.library.Library("aten", "IMPL")
    factories = aten.empty.memory_format, aten.empty_strided.default, aten.arange.default
    for op in (*factories, aten.arange.start, aten.arange.start_step, aten._copy_from.default):
        library.impl(op, functools.partial(_call, op), "PrivateUse1")
    return guard, library


def plug_in(monkeypatch, **settings):
    """Make a new one the accelerator until `monkeypatch` is undone, and return its state."""
    _register()
    module = types.ModuleType(NAME)
    module.get_amp_supported_dtype = lambda: [torch.float16]
    monkeypatch.setitem(sys.modules, f"torch.{NAME}", module)
    monkeypatch.setattr(torch, NAME, module, raising=False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(NAME))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setitem(globals(), "state", State(**settings))
    if state.nvidia:
        monkeypatch.setitem(precision._SWITCHES, NAME, precision._SWITCHES["cuda"])
    for owner, name in ((devices, "_works"), (devices, "_try_out"), (methods, "_cached")):
        monkeypatch.setattr(owner, name, functools.cache(getattr(owner, name).__wrapped__))
    return state
