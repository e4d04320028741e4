"""Generated fluorescence specimens, free of noise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lowlight_ext.training.noise import log_uniform
from lowlight_ext.training.sources import Picture

_SIDE = 256
_Y, _X = np.meshgrid(fft.fftfreq(_SIDE), fft.rfftfreq(_SIDE), indexing="ij")
_SQUARED = _Y**2 + _X**2

Field = NDArray[np.floating]


def _filtered(image: Field, response: Field) -> Field:
    return fft.irfft2(fft.rfft2(image.astype(np.float32)) * response.astype(np.float32))


def _blur(image: Field, sigma: float) -> Field:
    return _filtered(image, np.exp(-2 * np.pi**2 * sigma**2 * _SQUARED))


def _random_field(rng: np.random.Generator, response: Field) -> Field:
    field = _filtered(rng.standard_normal((_SIDE, _SIDE), dtype=np.float32), response)
    return (field - field.mean()) / field.std()


def _smooth(rng: np.random.Generator, sigma: float) -> Field:
    return _random_field(rng, np.exp(-2 * np.pi**2 * sigma**2 * _SQUARED))


def _deposit(rows: Field, columns: Field, amounts: Field) -> Field:
    """Add up points, each shared among its four nearest pixels."""
    image = np.zeros(_SIDE * _SIDE)
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            shares = amounts * (1 - abs(rows - row)) * (1 - abs(columns - column))
            index = (row.astype(int) % _SIDE) * _SIDE + column.astype(int) % _SIDE
            image += np.bincount(index.ravel(), shares.ravel(), _SIDE * _SIDE)
    return image.reshape(_SIDE, _SIDE)


def _texture(rng: np.random.Generator) -> Field:
    angle, stretch = rng.uniform(0, np.pi), log_uniform(rng, 1, 30) if rng.random() < 0.3 else 0
    along = _X * np.cos(angle) + _Y * np.sin(angle)
    frequency = _SQUARED + stretch * along**2 + log_uniform(rng, 0.003, 0.05) ** 2
    return np.exp(rng.uniform(0.1, 0.8) * _random_field(rng, frequency ** -rng.uniform(0.4, 1)))


def _spots(rng: np.random.Generator) -> Field:
    count = int(log_uniform(rng, 10, 5000))
    rows, columns = rng.uniform(0, _SIDE, (2, count))
    points = _deposit(rows, columns, rng.lognormal(0, rng.uniform(0.2, 0.9), count))
    return _blur(points, log_uniform(rng, 0.3, 2.5))


def _filaments(rng: np.random.Generator) -> Field:
    """From short and winding, like mitochondria, to long and parallel, like actin."""
    length = int(log_uniform(rng, 8, 300))
    count = max(int(log_uniform(rng, 1500, 40_000)) // length, 3)
    heading = rng.uniform(0, np.pi) + rng.normal(0, log_uniform(rng, 0.1, 5), (count, 1))
    bend = log_uniform(rng, 0.1, 2) / length**0.5
    heading = heading + bend * np.cumsum(rng.normal(size=(count, length)), axis=1)
    starts = rng.uniform(0, _SIDE, (2, count, 1))
    rows, columns = starts + 0.8 * np.cumsum([np.sin(heading), np.cos(heading)], axis=2)
    taper = np.sin(np.linspace(0.1, np.pi - 0.1, length)) ** rng.random()
    lines = _deposit(rows, columns, rng.lognormal(0, rng.uniform(0.2, 0.9), (count, 1)) * taper)
    return _blur(lines, log_uniform(rng, 0.2, 1.8)) * _texture(rng) ** rng.random()


def _outline(rng: np.random.Generator, size: float, level: float) -> Field:
    distance = (_smooth(rng, size) - level) * size
    return 0.5 + 0.5 * np.tanh(distance / log_uniform(rng, 0.3, 3))


def _nuclei(rng: np.random.Generator) -> Field:
    bodies = _outline(rng, log_uniform(rng, 3, 25), rng.uniform(-0.3, 1.3))
    granules = _spots(rng)
    return bodies * (_texture(rng) ** rng.random() + rng.random() * 2 * granules / granules.max())


def _membranes(rng: np.random.Generator) -> Field:
    size = log_uniform(rng, 2, 25)
    field = _smooth(rng, size)
    distance = field / (np.hypot(*np.gradient(field)) + 0.1 / size)
    return np.exp(-((distance / log_uniform(rng, 0.5, 3)) ** 2)) * _texture(rng)


def _lattice(rng: np.random.Generator) -> Field:
    """Stripes or facets, which can be as fine as noise and must not be taken for it."""
    rows, columns = np.indices((_SIDE, _SIDE)) + rng.uniform(0, 6) * np.stack(
        [_smooth(rng, 25), _smooth(rng, 25)]
    )
    count, first, period = rng.integers(1, 4), rng.uniform(0, np.pi), log_uniform(rng, 2.6, 14)
    angles = first + np.pi * np.arange(count) / count
    waves = [np.cos(2 * np.pi * (rows * np.sin(a) + columns * np.cos(a)) / period) for a in angles]
    pattern = np.exp(rng.uniform(0.15, 1) * np.mean(waves, axis=0))
    return pattern * _outline(rng, log_uniform(rng, 12, 40), rng.uniform(-1, 0.5))


_STRUCTURES: list[Callable[[np.random.Generator], Field]] = [
    *[_filaments] * 5,
    *[_nuclei] * 3,
    *[_spots, _membranes, _texture] * 2,
    _lattice,
]


def specimen(rng: np.random.Generator) -> Field:
    """Return a few kinds of structure, as a microscope's optics show them, from 0 to 1."""
    image: Field = np.zeros((_SIDE, _SIDE))
    for _ in range(rng.integers(1, 4)):
        structure = _STRUCTURES[rng.integers(len(_STRUCTURES))](rng)
        image += log_uniform(rng, 0.15, 1) * structure / (np.sqrt(np.mean(structure**2)) + 1e-6)
    image *= np.exp(rng.uniform(0, 0.7) * _smooth(rng, log_uniform(rng, 8, 40)))
    if rng.random() < 0.5:
        cells = _outline(rng, log_uniform(rng, 12, 40), rng.uniform(-0.8, 0.6))
        image = (image + rng.uniform(0, 0.6) * image.mean()) * cells
    image = _blur(image, log_uniform(rng, 0.6, 2.6) if rng.random() < 0.8 else rng.uniform(0, 0.6))
    image += log_uniform(rng, 0.03, 2) * _blur(image, log_uniform(rng, 3, 16))  # Out of focus.
    image = image.clip(0) + log_uniform(rng, 0.0003, 0.15) * image.max()
    return image / image.max()


class Specimens:
    """A source of examples without end."""

    largest = _SIDE

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> list[Picture]:
        return [Picture(specimen(np.random.default_rng([self._seed, index]))[..., None], 1.0)]
