"""Adapts the fluorescence model to a viewer's layers."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from lowlight_ext.atomic import write_bytes
from lowlight_ext.image.axes import StackAxis, shape_of
from lowlight_ext.networks import load_network
from lowlight_ext.training import micrographs, train, verdict
from lowlight_ext.viewer.layer import Layer


class Adapted(NamedTuple):
    verdict: str
    weights: Path | None
    """None if nothing was gained."""
    picture: bytes
    """A PNG of the results with the starting weights and with the new ones."""


def sample_layers(layers: Sequence[Layer], stack_axis: StackAxis = "auto") -> list[NDArray[Any]]:
    """Read as much as training looks at: pieces of one channel, which keep their axes' roles."""
    images = [(x.pixels, micrographs.with_roles(x.layout, stack_axis)) for x in layers]
    spans = [(*image, span) for image in images for span in micrographs.pieces_of(image[1])]
    chosen = micrographs.spread_sample([math.prod(shape_of(span)) for *_, span in spans])
    return [micrographs.read_piece(*spans[index]).view(micrographs.Arranged) for index in chosen]


def adapt_to_layers(
    layers: Sequence[Layer],
    target: Path,
    *,
    model: str,
    stack_axis: StackAxis,
    device: str,
    report: Callable[[float], None],
) -> Adapted:
    """Write `target` if adapting helps. A run that `report` ends by raising leaves nothing."""
    start = "fluorescence" if model == "auto" else model
    with tempfile.TemporaryDirectory() as folder:
        weights = train(
            "fluorescence",
            low=sample_layers(layers, stack_axis),
            output=Path(folder, "adapted"),
            init=start,
            device=device,
            progress=False,
            watch=lambda share, _: report(share),
        )
        # Digests would not do, as weights of an earlier release are written in today's form.
        new, old = (load_network(each).parameters() for each in (weights, start))
        if gained := not all(map(torch.equal, new, old)):
            write_bytes(target, weights.read_bytes())
        picture = Path(folder, "adapted-preview.png").read_bytes()
        return Adapted(verdict(weights) or "", target if gained else None, picture)
