"""Reads the checkpoint that SelfEnNet's authors published."""

from pathlib import Path

import torch
from torch import Tensor

CONFIG = {"grid": 1, "published": True}
_NAMES = {
    "model.gamma.": "exponent.",
    "model.noise.": "denoiser.",
    "conv_input": "image",
    "conv_cond": "hint",
    "conv_mix": "mix",
    "conv_out": "output",
    "CRB_blocks": "blocks",
    "inp1": "first",
    "inp2": "second",
    "calayer.ca.0": "squeeze",
    "calayer.ca.2": "excite",
}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return its weights under our names. No code in the file is run."""
    tensors = {}
    with path.open("rb") as file:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    for name, tensor in checkpoint["model"].items():
        if name == "model.fac":  # Only their training uses it.
            continue
        for theirs, ours in _NAMES.items():
            name = name.replace(theirs, ours)
        tensors[name] = tensor.squeeze((2, 3))  # Their 1×1 convolutions are our linear layers.
    return tensors
