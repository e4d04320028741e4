"""Where the networks run."""

import contextlib
from collections.abc import Iterator

import torch


def choose_device(device: str | torch.device) -> torch.device:
    """Return the device of that name, or for "auto" the accelerator if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    advice = "pass 'auto', 'cpu'" + (f" or '{accelerator.type}'" if accelerator else "")
    if isinstance(device, str) and device == "auto":
        device = accelerator or "cpu"
    if not isinstance(device, str | torch.device):
        raise TypeError(f"device cannot be {device!r}: {advice}")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ValueError(f"device '{device}' is unknown: {advice}") from None
    if chosen.type == "cpu":
        return torch.device("cpu")
    present = accelerator is not None and chosen.type == accelerator.type
    if not present or (chosen.index or 0) >= torch.accelerator.device_count():
        raise ValueError(f"device '{device}' is not available: {advice}")
    index = torch.accelerator.current_device_index() if chosen.index is None else chosen.index
    return torch.device(chosen.type, index)


@contextlib.contextmanager
def running(device: torch.device) -> Iterator[None]:
    """Run networks without gradients, and in float32 whatever the caller's autocast."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield
