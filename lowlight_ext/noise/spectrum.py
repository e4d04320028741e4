"""How noise spreads over scales and axes: its variance in 4×4 bands of 8×8 cosines."""

import functools

import torch
from torch import Tensor

from lowlight_ext.networks.layers import dct_matrix

SIDE, STEP = 8, 4  # Of the blocks, and between them.
BANDS = 4
# The band of each frequency along an axis. The mean has its own, as stripes lie in it.
BAND_OF = torch.tensor([0, 1, 1, 2, 2, 3, 3, 3], device="cpu")
COSINES = dct_matrix(SIDE)
_MEMBERS = torch.eye(BANDS, device="cpu")[BAND_OF].T
SIZES = _MEMBERS.sum(1)[:, None] * _MEMBERS.sum(1)
"""How many cosines each band has."""
COUNTS = tuple(SIZES.flatten().tolist())
WHITE = (1.0,) * BANDS**2


def placed(constant: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Send a constant to a device only once."""
    if torch.compiler.is_compiling():
        return constant.to(device, dtype)
    return _placed(constant, device, dtype)


@functools.lru_cache(maxsize=64)
def _placed(constant: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return constant.to(device, dtype)


def blocks_of(planes: Tensor) -> Tensor:
    """Return the overlapping blocks of planes, along two further axes."""
    return planes.unfold(-2, SIDE, STEP).unfold(-2, SIDE, STEP)


def transformed(blocks: Tensor) -> Tensor:
    cosines = placed(COSINES, blocks.device, blocks.dtype)
    return (blocks.flatten(-2) @ torch.kron(cosines, cosines).T).unflatten(-1, (SIDE, SIDE))


def restored(transforms: Tensor) -> Tensor:
    cosines = placed(COSINES, transforms.device, transforms.dtype)
    return cosines.T @ transforms @ cosines


def band_means(squares: Tensor) -> Tensor:
    members = placed(_MEMBERS, squares.device, squares.dtype)
    return members @ squares @ members.T / placed(SIZES, squares.device, squares.dtype)


def mean_of(spectra: Tensor) -> Tensor:
    """Return the variance of a pixel."""
    return (spectra * placed(SIZES, spectra.device, spectra.dtype)).sum((-2, -1)) / SIDE**2


def measured(noise: Tensor) -> Tensor:
    """Return the N×4×4 variances of N×H×W pure noise."""
    return band_means(transformed(blocks_of(noise)).square().mean((1, 2)))


def factors(spectra: Tensor) -> Tensor:
    """Sum N×4×4 spectra up as deviations: of the coarse noise, by how much the middling and the
    fine noise have more, and by how much that which varies down has more than that across."""
    sizes = placed(SIZES, spectra.device, spectra.dtype)
    energies = spectra * sizes

    def ring(inner: int, outer: int) -> Tensor:
        energy = energies[:, :outer, :outer].sum((1, 2)) - energies[:, :inner, :inner].sum((1, 2))
        return (energy.relu() / (sizes[:outer, :outer].sum() - sizes[:inner, :inner].sum())).sqrt()

    coarse, count = ring(0, 2), sizes[2:, :2].sum()
    down, across = (
        (each[:, 2:, :2].sum((1, 2)) / count).sqrt() for each in (energies, energies.mT)
    )
    return torch.stack([coarse, ring(2, 3) - coarse, ring(3, 4) - coarse, down - across], dim=1)
