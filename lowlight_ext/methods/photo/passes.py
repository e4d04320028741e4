"""From a tile's pixels and the denoiser's changes to its result: in torch, or one native pass."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lowlight_ext.engine import kernels
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.networks import tones
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.photo_denoiser import Planes
from lowlight_ext.ops.arguments import Place


class Finish(NamedTuple):
    source: Tensor | Pixels
    """The whole window, like the `planes`."""
    planes: Planes | None
    mixing: Tensor
    """N×3×3: how much each colour takes of each plane's change."""
    nodes: Tensor | None
    core: Region
    place: Place
    scales: tuple[float, float]
    """Of the source, and of the result."""
    black: tuple[float, ...] = (0, 0, 0)
    balance: tuple[float, ...] = (0, 0, 0)

    def result(self) -> Tensor:
        """Return it in three channels."""
        source = self.source if isinstance(self.source, Tensor) else self.source.values()
        pixels = (crop(source, self.core) * self.scales[0]).clamp(0, 1).expand(-1, 3, -1, -1)
        if self.planes is not None:
            variances, changed = (crop(each, self.core) for each in self.planes)
            changes = (changed - variances).view(3, len(pixels), *pixels.shape[2:])
            pixels = (pixels + torch.einsum("ncp,pnyx->ncyx", self.mixing, changes)).clamp(0, 1)
        if self.nodes is not None:
            levelling = (pixels.new_tensor([each]) for each in (self.black, self.balance))
            pixels = tones.toned(tones.levelled(pixels, *levelling), self.nodes, self.place)
        return pixels * self.scales[1]

    def write(self, out: Pixels) -> None:
        """If `out` has one channel, that takes the mean of the colours."""
        nodes = self.mixing.new_ones(1, 2, 1, 1, 1) if self.nodes is None else self.nodes
        kernels.call(
            "photo_output",
            Pixels.of_values(self.source).lent,
            *(self.planes or (None, None)),
            self.mixing.flatten().contiguous(),
            nodes.flatten(1, 2),
            out.lent,
            *(span.start for span in self.core),
            self.place,
            self.scales,
            self.black,
            [math.exp(each) for each in self.balance],
            tones.LEAK,
            tones.MOST_RAISED,
        )
