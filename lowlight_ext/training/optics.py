"""Blurs and warps N×D×H×W planes, each example in its own way."""

import torch
from torch import Tensor
from torch.nn import functional as F


def frequencies(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return those down and across, in radians a pixel, as `filtered` takes them."""
    down = torch.fft.fftfreq(planes.shape[2], device=planes.device)[:, None]
    across = torch.fft.rfftfreq(planes.shape[3], device=planes.device)
    return 2 * torch.pi * down, 2 * torch.pi * across


def filtered(planes: Tensor, response: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(planes) * response, planes.shape[2:])


def gaussian(squares: Tensor) -> Tensor:
    """Its tail is cut, as subnormal numbers are slow."""
    return (-squares / 2).clamp_min(-18).exp()


def blurred(planes: Tensor, sigma: Tensor | float) -> Tensor:
    """The planes wrap round."""
    down, across = frequencies(planes)
    return filtered(planes, gaussian(sigma**2 * (down**2 + across**2)))


def places_in(planes: Tensor) -> Tensor:
    """Return each pixel's column and row, as 2×H×W."""
    rows, columns = (torch.arange(side, device=planes.device) for side in planes.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).float()


def sampled(planes: Tensor, places: Tensor, mode: str = "bicubic") -> Tensor:
    """Read square planes at N×2×H×W columns and rows."""
    grid = (places * (2 / (planes.shape[3] - 1)) - 1).permute(0, 2, 3, 1)
    return F.grid_sample(planes, grid, mode, "reflection", align_corners=True)
