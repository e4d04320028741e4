"""The `photo` model's light meter, which reads a thumbnail and chooses its `Tones`."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.layers import box_blur, in_order, shrink
from lowlight_ext.networks.light import to_opponents
from lowlight_ext.networks.tones import KNOTS, SCALED, THUMBNAIL, Tones

_SHARES = (0.002, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99, 0.998)
_RANKS = [round(share * (THUMBNAIL**2 - 1)) for share in _SHARES]
_BINS, _MAPS, _WIDTH = 8, 5, 128
_OUTPUTS = (2, 9, 1, 1, KNOTS, KNOTS, 1, 3, 1, 4)
_READINGS = [*_OUTPUTS, 3, 3, 1, 3, 1, 1]
_FOGGY = (3 / 255, 9 / 255)  # A floor that the lift would take to these begins to show as fog.
_FILTERS = (4, 20, 40, 64)
_SCENERY_JITTER = 4  # The filters learn a picture by heart more easily than statistics can.
_GRAINY = 0.02  # Noise over the mean level.
_HIGHEST_BLACK = 0.16
_MOST_CUT = 1.5 / 255  # A camera's black is off by no more than that, nor than its noise.
_VISIBLE_GAIN = (0.28, 0.57)  # Over these log gains the tones set in, so a well-lit photo stays.
VIDEO_BLACK, VIDEO_WHITE = 16 / 255, 235 / 255


class Meter(nn.Module):
    """It pools over the whole picture, so a turned or shifted one reads about the same."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(5 * len(_SHARES) + _BINS * (_MAPS + 2) + 10, _WIDTH)
        self.middle = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(2))
        self.last = nn.Linear(_WIDTH, sum(_OUTPUTS))
        nn.init.zeros_(self.last.weight)
        # These come last, as checkpoints from before them know the others by their number.
        self.filters = nn.ModuleList(nn.Conv2d(*pair, 3, 2, 1) for pair in pairwise(_FILTERS))
        self.context = nn.Conv2d(_FILTERS[-1], _FILTERS[-1], 3, 1, 1)
        self.scenery = nn.Linear(2 * _FILTERS[-1] + 4, _WIDTH, bias=False)
        # How far black rises with the shadows' lift. For a meter from before it, that is 0.
        self.register_buffer("against_fog", torch.tensor(0.45))

    @property
    def jittered(self) -> int:
        """How many numbers `jitter` has for each thumbnail."""
        return self.first.in_features + 2 * _FILTERS[-1]

    def forward(self, thumbnails: Tensor, dither: Tensor, jitter: Tensor | None = None) -> Tensor:
        """Take N×3×48×48 thumbnails, and N×1 deviations of their noise beyond rounding.

        The rows that it returns can be averaged, for `tones`. Training adds some `jitter`.
        """
        with torch.no_grad():
            features, maps, margins, measures = _features(thumbnails, dither)
        for layer in self.filters:
            maps = F.silu(layer(maps))
        maps = maps + F.silu(self.context(maps))
        pooled = torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)
        if jitter is not None:
            of_features, of_scenery = jitter.tensor_split([features.shape[1]], dim=1)
            features, pooled = features + of_features, pooled * (1 + _SCENERY_JITTER * of_scenery)
        hidden = self.scenery(torch.cat([pooled, margins], dim=1)) + self.first(features)
        for layer in self.middle:
            hidden = hidden + layer(F.silu(hidden))
        assert isinstance(self.against_fog, Tensor)
        against_fog = self.against_fog.expand(len(hidden), 1)
        return torch.cat([self.last(F.silu(hidden)), measures, against_fog], dim=1)

    @staticmethod
    def tones(readings: Tensor) -> Tones:
        *outputs, floor, cast, mean, tint, unit, against_fog = readings.split(_READINGS, dim=1)
        shares, neutral, exposure, lifted, toe, lift, locality, saturation, video, cut = outputs
        # Both reach 0, and then nothing else acts: a well-lit photo comes back as it is.
        exposure, lifted = (_from_zero(2 * each) for each in (exposure, lifted))
        acting, (common, own) = (2 * (exposure + lifted)).tanh(), shares.sigmoid().split(1, dim=1)
        least = floor.amin(1, keepdim=True)
        black = common * (least + own * (floor - least))
        black = black.lerp(least.clamp_max(VIDEO_BLACK), _from_zero(2 * video - 3).tanh())
        black = acting * (black - unit * (cut[:, :1].tanh() - cut[:, 1:].tanh() * tint))
        # The exposure may raise the darkest level. The lift of the shadows is for what lies above.
        raised = floor.amax(1, keepdim=True) * (lifted / 2.4).exp()
        foggy = ((raised - _FOGGY[0]) / (_FOGGY[1] - _FOGGY[0])).clamp(0, 1)
        held = -(-against_fog * lifted).expm1() * foggy
        black = black + held * (floor - black).relu()
        key = (mean.exp() - black.mean(1, keepdim=True)).clamp_min(0.004)
        neutral = 0.36 * (neutral.view(-1, 3, 3) / 2).tanh() @ cast[..., None]
        balance = neutral[..., 0] * (exposure / 2).tanh()
        chosen = Tones(
            black,
            balance - balance.mean(1, keepdim=True),
            exposure,
            key,
            F.softplus(toe - 2) * exposure.tanh(),
            lift.softmax(1) * lifted,
            (locality + 1).sigmoid(),
            (saturation / 2).tanh() * readings.new_tensor([0.5, 0.3, 0.5]),
        )
        least, most = _VISIBLE_GAIN
        unseen = 1 - ((exposure + lifted - least) / (most - least)).clamp(0, 1)
        faded = {name: getattr(chosen, name) for name in SCALED}
        return chosen._replace(**{name: x - (unseen * x).detach() for name, x in faded.items()})


def _from_zero(values: Tensor) -> Tensor:
    """A softplus that reaches 0, and keeps its gradient there, so that no photo is given up."""
    soft = F.softplus(values)
    return soft - soft.detach().clamp_max(0.07)


def _features(thumbnails: Tensor, dither: Tensor) -> tuple[Tensor, ...]:
    """Also return maps for the filters, the margins to video's black and white, and measures:
    each colour's floor and cast, the log of the mean level, the tint of the shadows against the
    rest, and how far the camera's black may be off."""
    grey, brightest = thumbnails.mean(1, keepdim=True), thumbnails.amax(1, keepdim=True)
    ordered = in_order(torch.cat([thumbnails, grey, brightest], dim=1).flatten(2))[..., _RANKS]
    floors, greys, peaks = ordered[:, :3, :2].mean(2), ordered[:, 3], ordered[:, 4]
    # What has no contrast has no floor, but is one level.
    floors = floors.minimum(3 * (peaks[:, -2:-1] - peaks[:, :1])).clamp_max(_HIGHEST_BLACK)
    least, mean = floors.amin(1, keepdim=True), brightest.mean((2, 3)) + 0.002
    span = (mean - least).clamp_min(0) + 0.004
    # A floor tints the darkest places too. A vivid colour that lacks one channel does not.
    weights = (peaks[:, 2, None, None, None] + 0.002 - brightest).relu()
    darkest = (thumbnails * weights).sum((2, 3)) / weights.sum((2, 3))
    floors = floors.minimum(least + darkest - darkest.amin(1, keepdim=True))

    small = (shrink(thumbnails, 2) - least[..., None, None]).relu() / span[..., None, None]
    logs = (small.mean(1, keepdim=True) + 0.04).log()
    regions, top = box_blur(box_blur(logs)), small.amax(1, keepdim=True)
    steps = torch.linspace(-1, 1, logs.shape[2], dtype=logs.dtype, device=logs.device) ** 2
    maps = [
        torch.ones_like(logs),
        (6 * (logs - box_blur(logs)).abs()).tanh(),
        (2 * (logs - regions)).tanh(),
        (top - small.amin(1, keepdim=True)) / (top + 0.1),
        (1 - steps[:, None]) * (1 - steps).expand_as(logs),
    ]
    bins = _soft_bins((logs + 3) / 4.8)
    means = bins @ torch.cat(maps, dim=1).flatten(2).mT / bins.shape[2]
    shares = means[..., :1]
    colours = (small.mean((2, 3)) + 0.02).log()
    cast = (colours[:, :, None] - colours[:, None]).mean(2)  # Exactly 0 for grey.
    grain = 1 - _GRAINY / (_GRAINY + dither / mean)
    # Only in a grainy photo is a cast the camera's. A strong colour never is, so it levels off.
    faint = (5 * cast).tanh() * grain**2
    features = [
        2 * grain,
        faint,
        *((each + 0.004).log() / 1.5 + 1.2 for each in (greys, peaks)),
        4 * greys - 1.5,
        3 * peaks**2 - 1,
        ((greys - least).relu() / span + 0.03).log(),
        4 * (shares[..., 0] + 1e-3).sqrt() - 1,
        (3 * means[..., 1:] / (shares + 0.03)).flatten(1) - 0.7,
        *(6 * _soft_bins(x).mean(2) - 0.75 for x in ((regions + 3) / 4.8, shrink(grey, 2).sqrt())),
        (floors.sort(1).values / mean + 0.02).log() / 2 + 1,
        span.log() + 2,
        mean.log() + 2,
        cast.abs().mean(1, keepdim=True).tanh(),
    ]
    lit = (thumbnails - least[..., None, None]).relu() / span[..., None, None]
    planes = to_opponents((lit + 0.06).log()) * lit.new_tensor([0.6, 2, 2])[:, None, None]
    planes = torch.cat([planes, 3 * brightest**2], 1).contiguous(memory_format=torch.channels_last)
    above, below = least - VIDEO_BLACK, VIDEO_WHITE - peaks[:, -1:]
    margins = 2 * torch.cat([150 * above, 30 * above, 3 * above / span, 30 * below], dim=1).tanh()
    shade = ((small / (small.mean(1, keepdim=True) + 0.15) ** 3).mean((2, 3)) + 0.1).log()
    tint = (6 * ((shade[:, :, None] - shade[:, None]).mean(2) - cast)).tanh()
    # Under a coloured lamp, a colour that is nearly missing has not been cut off.
    unit = dither.clamp_max(_MOST_CUT) / (1 + (cast.norm(dim=1, keepdim=True) / 0.8) ** 4)
    measures = [floors, faint, mean.log(), tint, unit]
    return torch.cat(features, dim=1), planes, margins, torch.cat(measures, dim=1)


def _soft_bins(levels: Tensor) -> Tensor:
    """Share each of N×1×H×W levels from 0 to 1 between its two nearest bins, as N×bins×P."""
    centres = torch.arange(_BINS, device=levels.device)[:, None]
    return (1 - (levels.flatten(2).clamp(0, 1) * (_BINS - 1) - centres).abs()).relu()
