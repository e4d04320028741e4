"""The `photo` model's local tones: how far each region's shadows rise beyond the one curve."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.exposure import chroma, detail, expose, expose_greys, soft_bins
from lowlight_ext.networks.layers import Conv, shrink
from lowlight_ext.ops.reference import bin_levels, to_light

CELL = 4  # A cell of the grid, in pixels of the thumbnail.
DEPTH = 25
_KNOTS = 8  # Of a cell's curve, spread evenly over exposed levels. White's is never lifted.
_WIDTH = 32
_NEAR_BLACK = 4 / 255
# The least share of its contrast that a region keeps. Less lifts more, and looks flat.
_LEAST_CONTRAST = 0.3


class Lift(nn.Module):
    """Sees only a cell's surroundings, so that its result moves with a scene that pans."""

    def __init__(self) -> None:
        super().__init__()
        conv = partial(Conv, slope=0.1)
        self.first = conv(_KNOTS + 5, _WIDTH)
        self.down = conv(_WIDTH, _WIDTH, downsample=True)
        self.up = conv(_WIDTH, _WIDTH, upsample=True)
        self.last = conv(_WIDTH, _KNOTS + 1, slope=1)
        self.last.start_quiet()

    def forward(self, thumbnails: Tensor, gain: Tensor, lift: Tensor) -> Tensor:
        """Return N×(2·DEPTH)×cells×cells: the log gain, then the saturation, that a node adds."""
        with torch.no_grad():
            exposed = expose(thumbnails, gain)
            grey = exposed.mean(dim=1, keepdim=True)
            maps = [4 * soft_bins(grey, _KNOTS), 2 * detail(grey), 2 * chroma(exposed), 3 * grey]
            cells = shrink(torch.cat(maps, dim=1), CELL)
        whole = torch.stack([gain.log() / 2, lift], dim=1)[:, :, None, None]
        near = self.first(torch.cat([cells, whole.expand(-1, -1, *cells.shape[2:])], dim=1) - 0.5)
        outputs = self.last(self.up(self.down(near), residual=near))
        knots, saturation, greying = outputs.split([_KNOTS - 1, 1, 1], dim=1)
        knots = F.softplus(knots) * lift[:, None, None, None]
        weights = soft_bins(expose_greys(bin_levels(DEPTH).to(gain), gain)[:, None], _KNOTS)
        log_gain = torch.einsum("nkd,nkyx->ndyx", weights[:, :-1], knots)
        # The last few levels above black hold little colour but that of noise and JPEG.
        near_black = (-bin_levels(DEPTH).to(gain) / _NEAR_BLACK).exp()[:, None, None]
        saturation = 0.25 * saturation.tanh() - 0.5 * greying.sigmoid() * near_black
        return torch.cat([log_gain, saturation * log_gain.tanh()], dim=1)


def tone_nodes(gain: Tensor, saturation: Tensor, lifts: Tensor | None) -> Tensor:
    """Return the grid for `ops.tone_grid`, from N gains and saturations and what `Lift` adds."""
    gain, saturation = gain[:, None, None, None], saturation[:, None, None, None]
    if lifts is None:
        return torch.cat([gain, saturation], dim=1)
    log_gain, more = lifts.split(DEPTH, dim=1)
    # A gain multiplies the odds of the light. No bin may rise so far as to near the next one.
    light = to_light(bin_levels(DEPTH).to(lifts))[:, None, None]
    room = (1 - _LEAST_CONTRAST) * light.logit(eps=1e-6)
    held = (log_gain + room).flip(1).cummin(dim=1).values.flip(1) - room
    return torch.cat([gain * held.exp(), saturation + more], dim=1)
