"""Adapts the fluorescence model to a viewer's layers."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
    """Read as much as training looks at: planes or stacks, each of one channel."""
    spans = [(x, span) for x in layers for span in micrographs.pieces_of(x.layout, stack_axis)]
    chosen = micrographs.spread_sample([math.prod(shape_of(span)) for _, span in spans])
    return [
        micrographs.read_piece(layer.pixels, layer.layout, span)
        for layer, span in (spans[index] for index in chosen)
    ]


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
        if gained := load_network(weights).digest != load_network(start).digest:
            write_bytes(target, weights.read_bytes())
        picture = Path(folder, "adapted-preview.png").read_bytes()
        return Adapted(verdict(weights) or "", target if gained else None, picture)
