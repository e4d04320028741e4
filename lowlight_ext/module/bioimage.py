"""A bioimage.io package: an ONNX model with its description, and a test for other programs."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray

from lowlight_ext.module.enhancer import Enhancer
from lowlight_ext.samples import dim_micrograph
from lowlight_ext.version import __version__

_SMALLEST = 64  # The model takes any size, but a program may pad up to this one, or try it.
_PAGE = """# lowlight-ext: fluorescence

Denoises and brightens one plane of one channel, of any size and in any units. {units}

The model measures the noise and the range of each image that it is given. So **turn tiling off**,
and do not compare the brightness of two results. Measure intensities on the original.

# Validation

Look at what was removed, which should show no structure. lowlight-ext's own pages have its scores.
"""


def write(path: Path, model: bytes, enhancer: Enhancer, names: tuple[str, str], opset: int) -> None:
    """`names` are those of the model's input and output."""
    example = dim_micrograph()[5:6, None, :256, :256].astype(np.float32)
    result = enhancer(torch.from_numpy(example)).numpy()
    in_units = enhancer.options.preserve_range
    units = "The result keeps those units." if in_units else "The result runs from 0 to 1."
    files = {
        "model.onnx": model,
        "README.md": _PAGE.format(units=units).encode(),
        "cover.png": _cover(example[0, 0], result[0, 0]),
    }
    for name, pixels in zip(names, (example, result), strict=True):
        files[f"{name}.npy"] = _saved(np.save, pixels)
        files[f"{name}.tif"] = _saved(tifffile.imwrite, pixels[0, 0])

    def file(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    def tensor(name: str, sizes: list[dict[str, Any]]) -> dict[str, Any]:
        axes = [
            {"type": "batch", "size": 1},
            {"type": "channel", "channel_names": [name]},
            *({"type": "space", "id": x, "size": n} for x, n in zip("yx", sizes, strict=True)),
        ]
        examples = {"test_tensor": file(f"{name}.npy"), "sample_tensor": file(f"{name}.tif")}
        return {"id": name, "axes": axes, "data": {"type": "float32"}, **examples}

    # The test compares with `enhance`, whose kernels round differently.
    tolerance = {"absolute_tolerance": float(np.ptp(result)) / 1000}
    description = {
        "type": "model",
        "format_version": "0.5.4",
        "name": "lowlight-ext fluorescence",
        "version": __version__,
        "description": "Denoises and brightens dim fluorescence micrographs.",
        "authors": [{"name": "The lowlight-ext developers"}],
        "cite": [{"text": "The bioimage.io model format", "doi": "10.1101/2022.06.07.495102"}],
        "license": "MIT",
        "tags": ["denoising", "fluorescence-light-microscopy", "2d", "onnx"],
        "documentation": "README.md",
        "covers": ["cover.png"],
        "inputs": [tensor(names[0], [{"min": _SMALLEST, "step": 1}] * 2)],
        "outputs": [tensor(names[1], [{"tensor_id": names[0], "axis_id": x} for x in "yx"])],
        "weights": {"onnx": file("model.onnx") | {"opset_version": opset}},
        "config": {"bioimageio": {"reproducibility_tolerance": [tolerance]}},
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("rdf.yaml", json.dumps(description, indent=2))  # JSON is YAML too.
        for name, content in files.items():
            package.writestr(name, content)


def _saved(save: Callable[..., Any], pixels: NDArray[Any]) -> bytes:
    save(file := io.BytesIO(), pixels)
    return file.getvalue()


def _cover(before: NDArray[Any], after: NDArray[Any]) -> bytes:
    halves = np.hstack([(each - each.min()) / np.ptp(each) for each in (before, after)])
    return bytes(imagecodecs.png_encode((255 * halves).round().astype(np.uint8)))
