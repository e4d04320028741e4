"""Dim sample images that need no download."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from skimage import data


def dim_photo() -> NDArray[np.uint8]:
    """Return `skimage.data.rocket` (SpaceX, public domain), underexposed by three more stops."""
    photons = np.random.default_rng(0).poisson((data.rocket() / 255) ** 2.2 * 1500)
    return np.rint((photons / 12_000) ** (1 / 2.2) * 255).astype(np.uint8)


def dim_micrograph() -> NDArray[np.uint16]:
    """Return a generated Z×Y×X stack of cells, with a camera's offset and noise."""
    rng = np.random.default_rng(3)
    depth, side = 12, 384
    z, y, x = np.ogrid[:depth, :side, :side]
    nuclei, fibres = np.zeros((2, depth, side, side), np.float32)
    for row, column in np.ndindex(3, 3):
        centre = (np.array([row, column]) + rng.uniform(0.3, 0.7, 2)) * side / 3
        level, brightness = rng.uniform(4.5, 6.5), 0.15 + rng.random() ** 3
        radii = rng.uniform(13, 21, 2)
        distance = ((y - centre[0]) / radii[0]) ** 2 + ((x - centre[1]) / radii[1]) ** 2
        nuclei += brightness * (distance + ((z - level) / 5) ** 2 < 1)
        angles = rng.uniform(0, 2 * np.pi, (40, 1)) + rng.normal(0, 0.05, (40, 70)).cumsum(axis=1)
        paths = centre[:, None, None] + np.cumsum([np.sin(angles), np.cos(angles)], axis=2)
        planes = rng.integers(1, depth - 1, (40, 1))
        np.add.at(fibres, (planes, *paths[..., 18:].astype(int) % side), brightness)
    chromatin = np.exp(6 * gaussian_filter(rng.standard_normal(nuclei.shape), (1, 2.5, 2.5)))
    photons = gaussian_filter(40 * nuclei * chromatin + 130 * fibres, (1, 1.1, 1.1))
    counts = 100 + 2 * rng.poisson(photons + 0.3) + rng.normal(0, 2, photons.shape)
    return np.rint(counts).astype(np.uint16)
