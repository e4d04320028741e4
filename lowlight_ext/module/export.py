"""Writes an `Enhancer` as an ONNX model, alone or in a bioimage.io package."""

import contextlib
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from lowlight_ext.atomic import replacing
from lowlight_ext.module import bioimage
from lowlight_ext.module.enhancer import Enhancer
from lowlight_ext.options import ModelName
from lowlight_ext.version import __version__

INPUT, OUTPUT = "image", "enhanced"
_EXAMPLE = 301, 419  # No step divides them, so that the trace skips nothing.
# The oldest that have the ops, as other programs bring their own runtimes.
_OPSETS = {False: 18, True: 20}


def export(
    model: ModelName, output: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> Path:
    """Write a model, with its analysis, for programs that have neither torch nor this package.

    Parameters
    ----------
    model : name or weights file
    output : path
        NAME.onnx takes one image of any size. NAME.zip is a bioimage.io package of that, for
        "fluorescence".
    **options
        `strength`, `denoise`, `shadows` and `preserve_range`, as for `enhance`.
    """
    output, enhancer = Path(output), Enhancer(model, **options)
    if (suffix := output.suffix.lower()) not in (".onnx", ".zip"):
        raise ValueError(f"{output} must end in .onnx, or in .zip for a bioimage.io package")
    if suffix == ".zip" and enhancer.colour:
        raise ValueError(f"a bioimage.io package is for fluorescence: write {model} as .onnx")
    if options.keys() & {"noise", "in_range"}:
        raise TypeError("an exported model measures its noise and its range: pass neither")
    with replacing(output, overwrite=overwrite) as partial:
        content = _as_onnx(enhancer)
        if suffix == ".zip":
            bioimage.write(partial, content, enhancer, (INPUT, OUTPUT), _OPSETS[enhancer.colour])
        else:
            partial.write_bytes(content)
    return output


def _as_onnx(enhancer: Enhancer) -> bytes:
    try:
        from onnxscript import optimizer
    except ImportError:
        raise ValueError('exporting needs an extra: pip install "lowlight-ext[export]"') from None
    example, free = torch.zeros(1, 3 if enhancer.colour else 1, *_EXAMPLE), torch.export.Dim.AUTO
    with contextlib.ExitStack() as quiet:  # The exporter reports on its own workings.
        quiet.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            quiet.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        program = torch.onnx.export(
            enhancer,
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({2: free, 3: free},),
            opset_version=_OPSETS[enhancer.colour],
            optimize=False,  # Its rewriting takes longer than all else, and runtimes do their own.
            verbose=False,
        )
        assert program is not None
        optimizer.inline(program.model)
        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    graph, options = model.graph, enhancer.options
    for each in (*graph.node, *graph.input, *graph.output, *graph.value_info, graph):
        del each.metadata_props[:]  # They hold the paths of this computer.
    del graph.value_info[:]
    for each in (*graph.input, *graph.output):
        down, across = each.type.tensor_type.shape.dim[2:]
        down.dim_param, across.dim_param = "height", "width"
    model.doc_string = (
        f"lowlight-ext {__version__}: {enhancer.architecture}, weights "
        f"{enhancer.form.network.digest[:12]}, strength {options.strength:g}, "
        f"denoise {options.denoise:g}"
    )
    return model.SerializeToString()
