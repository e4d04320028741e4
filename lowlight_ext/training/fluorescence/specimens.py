"""Generated fluorescence specimens, free of noise: small volumes that wrap round on each axis."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lowlight_ext.training.chance import log_uniform
from lowlight_ext.training.sources import Picture

_DEPTH, _SIDE = 10, 128
_SHAPE = (_DEPTH, _SIDE, _SIDE)
_Z, _Y, _X = (
    axis.astype(np.float32)
    for axis in np.ix_(fft.fftfreq(_DEPTH), fft.fftfreq(_SIDE), fft.rfftfreq(_SIDE))
)

Field = NDArray[np.floating]


@dataclass(frozen=True)
class _Space:
    rng: np.random.Generator
    spacing: float
    """Of the planes, in pixels."""

    def gaussian(self, sigma: float, elongation: float = 1) -> Field:
        scale = -2 * np.pi**2 * sigma**2
        along = np.exp(scale * (_Z * elongation / self.spacing) ** 2)
        # Subnormal numbers are slow.
        return _without_tail(along) * _without_tail(np.exp(scale * (_Y**2 + _X**2)))

    def blur(self, volume: Field, sigma: float) -> Field:
        return fft.irfftn(fft.rfftn(volume) * self.gaussian(sigma))

    def random_field(self, response: Field) -> Field:
        spectrum = np.zeros(response.shape, np.complex64)
        passed = response > 1e-4 * response.max()
        normal = self.rng.standard_normal(2 * np.count_nonzero(passed), dtype=np.float32)
        spectrum[passed] = normal.view(np.complex64) * response[passed]
        spectrum[0, 0, 0] = 0
        field = fft.irfftn(spectrum)
        return field / field.std()

    def smooth(self, sigma: float) -> Field:
        return self.random_field(self.gaussian(sigma))

    def more(self, per_plane: float) -> int:
        """Return how many objects fill the volume, if a plane shows so many."""
        return max(int(per_plane * np.clip(_DEPTH * self.spacing / 6, 1, _DEPTH)), 2)


def _without_tail(response: Field) -> Field:
    return np.where(response > 1e-6, response, 0)


def _deposit(planes: Field, rows: Field, columns: Field, amounts: Field) -> Field:
    """Add up points, each shared among its eight nearest voxels."""
    places = np.stack([planes, rows, columns]).reshape(3, -1)
    corners = np.floor(places) + np.array([*itertools.product((0, 1), repeat=3)])[..., None]
    shares = (1 - abs(places - corners)).prod(axis=1) * amounts.ravel()
    index = np.ravel_multi_index(tuple(corners.astype(int).swapaxes(0, 1)), _SHAPE, mode="wrap")
    sums = np.bincount(index.ravel(), shares.ravel(), _DEPTH * _SIDE**2)
    return sums.astype(np.float32).reshape(_SHAPE)


def _texture(space: _Space) -> Field:
    rng = space.rng
    angle, stretch = rng.uniform(0, np.pi), log_uniform(rng, 1, 30) if rng.random() < 0.3 else 0
    along = _X * float(np.cos(angle)) + _Y * float(np.sin(angle))
    across = _X**2 + _Y**2 + stretch * along**2 + log_uniform(rng, 0.003, 0.05) ** 2
    response = (across + (_Z / space.spacing) ** 2) ** -rng.uniform(0.55, 1.2)
    return np.exp(rng.uniform(0.1, 0.8) * space.random_field(response))


def _spots(space: _Space) -> Field:
    rng = space.rng
    count = space.more(log_uniform(rng, 3, 1200))
    planes, rows, columns = rng.random((3, count)) * np.array(_SHAPE)[:, None]
    points = _deposit(planes, rows, columns, rng.lognormal(0, rng.uniform(0.2, 0.9), count))
    return space.blur(points, log_uniform(rng, 0.3, 2.5))


def _filaments(space: _Space) -> Field:
    """From short and winding, like mitochondria, to long and parallel, like actin."""
    rng = space.rng
    length = int(log_uniform(rng, 8, 200))
    count = space.more(log_uniform(rng, 400, 8000) / length)
    heading = rng.uniform(0, np.pi) + rng.normal(0, log_uniform(rng, 0.1, 5), (count, 1))
    bend = log_uniform(rng, 0.1, 2) / length**0.5
    heading = heading + bend * np.cumsum(rng.normal(size=(count, length)), axis=1)
    rise = rng.normal(0, log_uniform(rng, 0.02, 0.8) / space.spacing, (count, 1)) + 0 * heading
    starts = rng.uniform(0, _SIDE, (3, count, 1))
    planes, rows, columns = starts + 0.8 * np.cumsum([rise, np.sin(heading), np.cos(heading)], 2)
    taper = np.sin(np.linspace(0.1, np.pi - 0.1, length)) ** rng.random()
    brightness = rng.lognormal(0, rng.uniform(0.2, 0.9), (count, 1)) * taper
    lines = space.blur(_deposit(planes, rows, columns, brightness), log_uniform(rng, 0.2, 1.8))
    return lines * _texture(space) ** rng.random()


def _outline(space: _Space, size: float, level: float) -> Field:
    distance = (space.smooth(size) - level) * size
    return 0.5 + 0.5 * np.tanh(distance / log_uniform(space.rng, 0.3, 3))


def _nuclei(space: _Space) -> Field:
    rng = space.rng
    bodies = _outline(space, log_uniform(rng, 3, 22), rng.uniform(-0.3, 1.3))
    granules = _spots(space)
    return bodies * (_texture(space) ** rng.random() + rng.random() * 2 * granules / granules.max())


def _membranes(space: _Space) -> Field:
    rng = space.rng
    size = log_uniform(rng, 2, 22)
    field = space.smooth(size)
    down, across = np.gradient(field, axis=(1, 2))
    distance = field / (np.sqrt(down**2 + across**2) + 0.1 / size)
    profile = np.exp(-((distance / log_uniform(rng, 0.5, 3)) ** 2).clip(max=20))
    return profile * _texture(space)


def _lattice(space: _Space) -> Field:
    """Stripes or facets, which can be as fine as noise and must not be taken for it."""
    rng = space.rng
    bends = rng.uniform(0, 5) * np.stack([space.smooth(25), space.smooth(25)])
    rows, columns = np.indices(_SHAPE, np.float32)[1:] + bends
    count, first, period = rng.integers(1, 4), rng.uniform(0, np.pi), log_uniform(rng, 2.6, 14)
    angles = (first + np.pi * np.arange(count) / count).astype(np.float32)
    waves = [np.cos(2 * np.pi * (rows * np.sin(a) + columns * np.cos(a)) / period) for a in angles]
    pattern = np.exp(rng.uniform(0.15, 1) * np.mean(waves, axis=0))
    return pattern * _outline(space, log_uniform(rng, 12, 30), rng.uniform(-1, 0.5))


_STRUCTURES: list[Callable[[_Space], Field]] = [
    *[_filaments] * 5,
    *[_nuclei] * 3,
    *[_spots, _membranes, _texture] * 2,
    _lattice,
]


def specimen(rng: np.random.Generator) -> Field:
    """Return Z×Y×X of a few kinds of structure, as a microscope's optics show them, from 0 to 1."""
    space = _Space(rng, log_uniform(rng, 0.8, 8))
    volume: Field = np.zeros(_SHAPE, np.float32)
    for _ in range(rng.integers(1, 4)):
        structure = _STRUCTURES[rng.integers(len(_STRUCTURES))](space)
        volume += log_uniform(rng, 0.15, 1) * structure / (np.sqrt(np.mean(structure**2)) + 1e-6)
    volume *= np.exp(rng.uniform(0, 0.7) * space.smooth(log_uniform(rng, 8, 30)))
    if rng.random() < 0.5:
        cells = _outline(space, log_uniform(rng, 10, 30), rng.uniform(-0.8, 0.6))
        volume = (volume + rng.uniform(0, 0.6) * volume.mean()) * cells
    sharpness = log_uniform(rng, 0.6, 2.6) if rng.random() < 0.82 else rng.uniform(0, 0.6)
    out_of_focus = log_uniform(rng, 0.03, 2) * space.gaussian(log_uniform(rng, 3, 16), 3)
    optics = space.gaussian(sharpness, rng.uniform(1.5, 3.5)) * (1 + out_of_focus)
    volume = fft.irfftn(fft.rfftn(volume) * optics).clip(0)
    volume += log_uniform(rng, 0.0003, 0.15) * volume.max()
    return volume / volume.max()


class Specimens:
    """A source of examples without end, with planes in place of channels."""

    largest = _SIDE

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> list[Picture]:
        volume = specimen(np.random.default_rng([self._seed, index]))
        return [Picture(np.moveaxis(volume, 0, -1), 1.0)]
