"""From a tile's pixels and the denoiser's changes to its result: in torch, or one native pass."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.engine import Recorded, kernels
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.networks import tones
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.light import OPPONENTS
from lowlight_ext.networks.photo_denoiser import Planes
from lowlight_ext.numeric import Value, sent, tensor
from lowlight_ext.ops.arguments import Place
from lowlight_ext.options import Options


def mixing_of(amount: Value, present: Tensor | None, device: torch.device) -> Tensor:
    """Return `Finish.mixing`. A colour that is not `present` takes no change."""
    mixing = OPPONENTS.T.to(device) * amount
    return mixing if present is None else mixing * present


def toning(
    chosen: tones.Tones,
    steepest: Value,
    around: Tensor | None,
    options: Options,
    curves: Callable[..., Tensor] = tones.curves,
) -> dict[str, Any]:
    """Return the fields of a `Finish` that set its tones."""
    chosen = tones.at_strength(chosen, options.strength, options.shadows)
    # Who asks for more than the meter chose gets it, even where steps show.
    nodes = curves(chosen, steepest * max(options.strength, 1) ** 2, around)
    if options.shadows > 1:
        nodes = tones.deepened(nodes, options.strength, options.shadows)
    return {"nodes": nodes, "black": tensor(chosen.black), "balance": tensor(chosen.balance)}


def surroundings_on_host(thumbnails: Tensor, chosen: tones.Tones, *, panorama: bool) -> Tensor:
    parts = [
        _surroundings(x, *chosen[:2], panorama=panorama)[0] for x in thumbnails.numpy()[:, None]
    ]
    return torch.from_numpy(np.concatenate(parts))


def curves_on_host(chosen: tones.Tones, slope: float, around: Tensor | None) -> Tensor:
    planes = [None] if around is None else around.numpy()[:, None]
    return torch.from_numpy(np.concatenate([_curves([[slope]], x, *chosen)[0] for x in planes]))


# Both take one plane at a time, so that its tones do not depend on how many others a tile has.
@Recorded
def _surroundings(
    thumbnail: Tensor, black: Tensor, balance: Tensor, *, panorama: bool
) -> list[Tensor]:
    return [tones.surroundings(tones.levelled(thumbnail, black, balance), panorama=panorama)]


@Recorded
def _curves(slope: Tensor, around: Tensor | None, *chosen: Tensor) -> list[Tensor]:
    return [tones.curves(tones.Tones(*chosen), slope, around)]


class Finish(NamedTuple):
    source: Tensor | Pixels
    """The whole window, like the `planes`."""
    planes: Planes | None
    mixing: Tensor
    """N×3×3: how much each colour takes of each plane's change."""
    nodes: Tensor | None
    core: Region
    place: Place | None
    scales: tuple[Value, Value]
    """Of the source, and of the result."""
    black: Tensor | None = None
    balance: Tensor | None = None

    def on(self, device: torch.device) -> Self:
        """Send the small tensors, which are made on the host."""
        small = {name: getattr(self, name) for name in ("mixing", "nodes", "black", "balance")}
        moved: Any = {name: sent(x, device) for name, x in small.items() if x is not None}
        return self._replace(**moved)

    def result(self) -> Tensor:
        """Return it in three channels."""
        source = self.source if isinstance(self.source, Tensor) else self.source.values()
        pixels = (crop(source, self.core) * self.scales[0]).clamp(0, 1).expand(-1, 3, -1, -1)
        if self.planes is not None:
            variances, changed = (crop(each, self.core) for each in self.planes)
            changes = (changed - variances)[:, 0].unflatten(0, (3, -1))
            pixels = (pixels + torch.einsum("ncp,pnyx->ncyx", self.mixing, changes)).clamp(0, 1)
        if self.nodes is not None and self.black is not None and self.balance is not None:
            pixels = tones.toned(
                tones.levelled(pixels, self.black, self.balance), self.nodes, self.place
            )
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
            [0] * 3 if self.black is None else self.black[0].tolist(),
            [1] * 3 if self.balance is None else self.balance[0].exp().tolist(),
            tones.LEAK,
            tones.MOST_RAISED,
        )
