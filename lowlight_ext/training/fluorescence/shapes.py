"""Things that are drawn afresh for each batch, as N×1×H×W planes."""

import torch
from torch import Tensor

from lowlight_ext.networks.layers import shrink
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance

_MOST_DENSE = 0.12  # Spots for each pixel.


def gaussians(chance: Chance, places: Tensor, sigma: Tensor, heights: Tensor, side: int) -> Tensor:
    """Return N×D×H×W spots at N×2×D×K `places`. The rest broadcast to N×D×K."""
    distances = (chance.steps(side) - places[..., None]) / sigma[:, None, ..., None]
    rows, columns = optics.gaussian(distances**2).unbind(1)
    return (rows * heights[..., None]).mT @ columns


def some_of(chance: Chance, counts: Tensor, most: int) -> Tensor:
    """Return N×1×`most` flags, of which each example's first `counts` hold."""
    return chance.steps(most) < counts.view(-1, 1, 1)


def dense_spots(chance: Chance, side: int) -> Tensor:
    most = int(_MOST_DENSE * side**2)
    heights = (chance.uniform(0, 0.7, 1, 1) * chance.normal(1, most)).exp()
    heights *= some_of(chance, chance.log_uniform(most / 50, most), most)
    sigma = chance.log_uniform(0.55, 1.5, 1, 1)
    return _to_one(gaussians(chance, chance.uniform(0, side, 2, 1, most), sigma, heights, side))


def stars(chance: Chance, side: int) -> Tensor:
    """Points as sharp and crowded as photons, which only their range of heights gives away."""
    fine = 1, 2 * side, 2 * side
    heights = (chance.uniform(1, 2.2) * chance.normal(*fine).clamp_max(3.3)).exp()
    crowding = chance.log_uniform(0.01, 0.6) * (smooth_field(chance, 2 * side, 20) / 2).exp()
    heights *= chance.uniform(0, 1, *fine) < crowding
    return _to_one(shrink(optics.blurred(heights, chance.log_uniform(0.4, 2.2)).relu(), 2))


def smooth_field(chance: Chance, side: int, sigma: Tensor | float) -> Tensor:
    field = optics.blurred(chance.normal(1, side, side), sigma)
    field -= field.mean((2, 3), keepdim=True)
    return field / field.std((2, 3), keepdim=True).clamp_min(1e-12)


def strokes(chance: Chance, side: int) -> Tensor:
    """Thin, crowded lines with hard edges, like script or a drawing."""
    size = chance.uniform(1.2, 3.5)
    distance = smooth_field(chance, side, size).abs() * size * 1.4
    lines = ((chance.uniform(0.3, 1.1) - distance) * chance.uniform(3, 8)).sigmoid()
    return lines * (4 * smooth_field(chance, side, chance.uniform(1.5, 6)) + 2).sigmoid()


def gratings(chance: Chance, side: int) -> Tensor:
    """Stripes and lattices, down to the finest that pixels can hold."""
    columns, rows = optics.places_in(chance.normal(1, side, side))
    angles = chance.uniform(0, torch.pi) * chance.holds(0.7) + torch.pi / 2 * chance.steps(2).view(
        2, 1, 1
    )
    bends = smooth_field(chance, side, 14) * chance.uniform(0, 3) * chance.holds(0.6)
    phases = (rows * angles.sin() + columns * angles.cos() + bends) / chance.log_uniform(2.2, 9)
    waves = (2 * torch.pi * (phases + chance.uniform(0, 1, 2, 1, 1))).cos()
    pattern = (waves * chance.uniform(0.1, 0.5, 2, 1, 1) * chance.holds(0.7, 2, 1, 1)).sum(1, True)
    outline = chance.log_uniform(3, 40) * (smooth_field(chance, side, 14) + chance.uniform(0, 2))
    return _to_one((1 + pattern) * outline.sigmoid())


def gravel(chance: Chance, side: int) -> Tensor:
    """Return the log brightness of gravel, grass or cloth: grains with lit sides and dark gaps."""
    size = chance.log_uniform(0.7, 2.5)
    first, second, third = (smooth_field(chance, side, size * n) for n in (1, 1.5, 4))
    gaps, relief = (-3 * second**2).exp(), first - first.roll(1, int(chance.rng.integers(2, 4)))
    parts = first.tanh(), -2 * gaps, relief, third / 2
    texture = sum((part * chance.uniform() for part in parts), torch.zeros_like(first))
    return texture * chance.log_uniform(0.08, 0.7)


def ramps(chance: Chance, side: int) -> Tensor:
    columns, rows = optics.places_in(chance.normal(1, side, side)) / side
    slopes = chance.uniform(0, 1, 2, 1, 1) ** 5
    return (1 + slopes[:, :1] * rows + slopes[:, 1:] * columns) * chance.uniform(0.1, 0.5)


def discs(chance: Chance, side: int, count: int) -> Tensor:
    """Return N×`count`×H×W cell bodies of height 1, one in each plane."""
    places = optics.places_in(chance.normal(1, side, side))
    offsets = places - chance.uniform(0, side, count, 2, 1, 1)
    offsets *= (0.15 * chance.normal(count, 2, 1, 1)).exp()
    radii = chance.log_uniform(2, 12) * (0.2 * chance.normal(count, 1, 1)).exp()
    inside = (radii - offsets.square().sum(2).sqrt()) / chance.uniform(0.3, 1.2)
    return inside.clamp_min(-18).sigmoid()


def beads(chance: Chance, side: int) -> Tensor:
    """Discs and bars of height 1, with the soft edge that optics give them."""
    columns, rows = optics.places_in(chance.normal(1, side, side))
    lengths = chance.uniform(0, 30, 2, 1, 1) * chance.holds(0.15, 2, 1, 1)
    offsets = (torch.stack([rows, columns]) - chance.uniform(0, side, 2, 1, 1)).abs() - lengths
    inside = chance.log_uniform(0.8, 9) - offsets.relu().square().sum(1, keepdim=True).sqrt()
    return torch.special.ndtr((inside / chance.uniform(0.3, 1.6)).clamp_min(-7))


def _to_one(planes: Tensor) -> Tensor:
    return planes / planes.amax((2, 3), keepdim=True).clamp_min(1e-6)
