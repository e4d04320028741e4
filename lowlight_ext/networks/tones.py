"""A photo's tones, from the few numbers that the meter reads. What they promise holds for any.

A pixel's brightest colour goes through a curve, and the others keep their share of its light, so
hues stay and nothing clips. Each cell of a coarse grid has its own curve. Every curve rises, keeps
black and white, never darkens, and is no steeper than the data can carry.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.light import power, to_light, to_pixels
from lowlight_ext.ops.arguments import Place

THUMBNAIL, CELLS = 48, 12  # Their sides.
DEPTH = 33  # The nodes of a curve. They lie at the squares of even steps, and so thickest at black.
KNOTS, _FIRST_KNOT, _KNOT_STEP = 8, -3.0, 0.65  # In the logarithm of a level over the photo's key.
_WIDEST_STEP = 9.5 / 255  # What one step of clean data may become.
_STEEPEST = 200
LEAK = 0.06  # The slope below the black level, which keeps the order of what lies there.
MOST_RAISED = 3  # The slope at 0 of a negative black level, so that 0 stays 0.
FAINTEST = 1e-7  # Less light has no colour.
_HIGHLIGHTS = 0.17  # The least slope of the light, which keeps lamps distinct.
_LEAST_CONTRAST = 0.3  # The share that a lifted region keeps. Less lifts more, and looks flat.
# How far log levels differ on one side of an edge. More gives more local contrast, and halos.
_ALIKE = 0.6
_RARE = 0.04**2  # The square of a share of a cell's surroundings.
_REACH = 1.3  # Of a cell's surroundings, in cells.
_NEAR_BLACK = 2 / 255  # It is added to a level before a logarithm is taken.
_STRONGER = math.log(4)  # The log gain that each `strength` beyond 1 adds.
_DEEPER = 0.9  # The same for `shadows`, of the darkest levels.


class Tones(NamedTuple):
    """Each is N×something. Gains are natural logarithms of factors of the light."""

    black: Tensor
    """The level of each colour that becomes 0. It is negative where a camera cut noise off."""
    balance: Tensor
    """The gain of each colour in a very dark photo. They add up to 0."""
    exposure: Tensor
    key: Tensor
    """A typical level, from which the knots are counted."""
    toe: Tensor
    """How much of the exposure is lost at each knot, towards black."""
    lift: Tensor
    """How much gain is added at each knot, towards black."""
    locality: Tensor
    """How far a pixel takes the lift of its surroundings, and so keeps its contrast with them."""
    saturation: Tensor
    """The logarithm of its change, in the deepest shadows, everywhere, and in the highlights."""


SCALED = ("black", "balance", "exposure", "toe", "lift")
"""The fields of which a share gives that share of the effect."""


def neutral(like: Tensor) -> Tones:
    """Return those that change nothing."""
    zeros = like.new_zeros(1, KNOTS)
    return Tones(
        zeros[:, :3],
        zeros[:, :3],
        zeros[:, :1],
        zeros[:, :1] + 0.5,
        zeros,
        zeros,
        zeros[:, :1],
        zeros[:, :3],
    )


def steepest(step: Tensor | float, dither: Tensor) -> Tensor:
    """Return the slope that data with such steps can carry. Noise fills in between them."""
    left = step / (1 + (4 * dither / (step + 1e-9)) ** 2).sqrt()
    return (_WIDEST_STEP / (left + 1e-9)).clamp_max(_STEEPEST)


def node_levels(like: Tensor) -> Tensor:
    return torch.linspace(0, 1, DEPTH, dtype=like.dtype, device=like.device) ** 2


def position_of(levels: Tensor) -> Tensor:
    """Return where levels lie among the nodes, such that a curve is straight between those."""
    scaled = levels * (DEPTH - 1) ** 2
    node = scaled.detach().sqrt().floor()
    return node + (scaled - node**2) / (2 * node + 1)


def levelled(pixels: Tensor, black: Tensor, balance: Tensor) -> Tensor:
    """Take away the black level, and balance the colours in a way that keeps white."""
    black, factors = black[..., None, None], balance[..., None, None].exp()
    pixels = ((pixels - black) / (1 - black)).clamp(LEAK * pixels, MOST_RAISED * pixels)
    return pixels * factors / (1 + (factors - 1) * pixels)


def at_strength(tones: Tones, strength: float, shadows: float) -> Tones:
    """Below 1 each option takes a share of what the meter chose. More strength adds to it."""
    share, more = min(strength, 1), min(strength - 1, 8)
    tones = tones._replace(**{name: share * getattr(tones, name) for name in SCALED})
    return tones._replace(
        exposure=tones.exposure + _STRONGER * max(more, 0), lift=min(shadows, 1) * tones.lift
    )


def deepened(nodes: Tensor, strength: float, shadows: float) -> Tensor:
    """Add what `shadows` beyond 1 asks for to finished `curves`, where no limit can absorb it."""
    levels, saturation = nodes.unbind(1)
    gain = (_DEEPER * min(strength, 1) * max(shadows - 1, 0) * (1 - levels) ** 4).exp()
    return torch.stack([levels * gain, saturation], dim=1)


def _knots(like: Tensor) -> Tensor:
    return _FIRST_KNOT + _KNOT_STEP * torch.arange(KNOTS, dtype=like.dtype, device=like.device)


def surroundings(thumbnails: Tensor, *, panorama: bool = False) -> Tensor:
    """Return N×CELLS²×DEPTH shares of the levels round each cell, of `levelled` thumbnails."""
    side, at = THUMBNAIL // CELLS, position_of(thumbnails.amax(1).clamp(0, 1))
    at = at.view(-1, CELLS, side, CELLS, side).transpose(2, 3).reshape(-1, CELLS**2, side**2)
    node = at.floor().clamp_max(DEPTH - 2)
    counts = at.new_zeros(at.shape[0], CELLS**2, DEPTH).scatter_add(2, node.long(), 1 - (at - node))
    counts = counts.scatter_add(2, node.long() + 1, at - node)
    steps = torch.arange(CELLS, dtype=at.dtype, device=at.device)
    near = (((steps[:, None] - steps) / _REACH).clamp(-5, 5) ** 2 / -2).exp()
    near = near / near.sum(1, keepdim=True) / side
    across = near
    if panorama:  # Its ends meet, and so get the same tones.
        across = torch.cat([ends := (near[:1] + near[-1:]) / 2, near[1:-1], ends])
    return (near[:, None, :, None] * across[:, None]).view(CELLS**2, -1) @ counts


def curves(tones: Tones, slope: Tensor, around: Tensor | None) -> Tensor:
    """Return N×2×DEPTH×rows×columns nodes: the level that each becomes, and its saturation.

    `slope` is the `steepest`. Without `surroundings` there is one cell.
    """
    levels = node_levels(tones.key)
    light, logs = to_light(levels), (levels + _NEAR_BLACK / 8).log()
    below = (_knots(levels)[:, None] + _KNOT_STEP - logs + tones.key.log()[..., None]) / _KNOT_STEP
    toe, lift = (each[:, None] @ below.clamp(0, 1) for each in (tones.toe, tones.lift))
    lift = _with_contrast(lift, light)
    if around is not None:
        softened = (levels + _NEAR_BLACK).log()
        apart = ((softened[:, None] - softened) / _ALIKE).clamp(-3, 3)
        alike = ((apart**2 / -2).exp() - math.exp(-4.5)).relu()
        # Squares let a flat ground outweigh what lies on it. A level that is rare keeps its lift.
        weights = around**2
        nearby = ((weights * lift) @ alike + _RARE * lift) / (weights @ alike + _RARE)
        lift = _with_contrast(lift + tones.locality[..., None] * (nearby - lift), light)
    gains = ((tones.exposure[..., None] - toe).relu() + lift.relu()).clamp_max(16)
    wanted, most = light * gains.expm1(), (1 - _HIGHLIGHTS) * (1 - light) + FAINTEST
    raised = to_pixels(light + wanted * power(1 + (wanted / most).clamp_max(1e6) ** 3, -1 / 3))
    limit = slope[..., None] * levels
    raised = (_least_so_far(raised - limit) + limit).clamp_max(1)

    deep, everywhere, high = tones.saturation[..., None].split(1, dim=1)
    lifted = 1 - (levels + 1e-4) / (raised + 1e-4)
    saturation = (lifted * (everywhere + deep * (-levels * 32).exp() + high * raised**2)).exp()
    side = 1 if around is None else CELLS
    return torch.stack([raised, saturation], dim=1).mT.unflatten(3, (side, side))


def _with_contrast(lift: Tensor, light: Tensor) -> Tensor:
    """Hold each node back so far that it stays well below the next."""
    room = (1 - _LEAST_CONTRAST) * light.clamp_min(FAINTEST).log()
    return _least_so_far((lift + room).flip(2)).flip(2) - room


def _least_so_far(nodes: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():  # ONNX has no such op.
        return nodes.cummin(2).values
    steps = torch.arange(DEPTH, device=nodes.device)
    return nodes[:, :, None].where(steps <= steps[:, None], torch.inf).amin(3)


def toned(pixels: Tensor, nodes: Tensor, place: Place | None = None) -> Tensor:
    """Apply `curves` to N×3×H×W `levelled` pixels, which lie at `place` in their planes."""
    count, _, height, width = pixels.shape
    top, left, rows, columns = place or (0, 0, height, width)
    brightest = pixels.amax(1, keepdim=True)
    down, across = (
        (torch.arange(side, dtype=pixels.dtype, device=pixels.device) + start + 0.5) / extent
        for side, start, extent in ((height, top, rows), (width, left, columns))
    )
    deep = (position_of(brightest) + 0.5) / DEPTH
    at = torch.stack(torch.broadcast_tensors(across, down[:, None], deep), dim=-1) * 2 - 1
    nodes = nodes.expand(count, -1, -1, -1, -1)
    sliced = F.grid_sample(nodes, at, padding_mode="border", align_corners=False)[:, :, 0]
    level, saturation = sliced.split(1, dim=1)
    light = to_light(pixels)
    shares = (light / light.amax(1, keepdim=True).clamp_min(FAINTEST)).clamp_min(FAINTEST**2)
    return to_pixels(to_light(level) * power(shares, saturation)).where(pixels > 0, 0)
