"""Between sRGB pixels and linear light, and between colours and their opponent planes."""

import torch
from torch import Tensor

from lowlight_ext.numeric import like

_KNEE, _SLOPE, _OFFSET, _POWER = 0.04045, 12.92, 0.055, 2.4
# Brightness, green against magenta, and red against blue. The rows are orthonormal.
_DIFFERENCES = torch.tensor([[1, 1, 1], [1, -2, 1], [1, 0, -1]], dtype=torch.float32, device="cpu")
OPPONENTS = _DIFFERENCES / _DIFFERENCES.norm(dim=1, keepdim=True)


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    """For a positive base. On a CPU, torch's own takes five times as long."""
    return (base.log() * exponent).exp()


def to_light(pixels: Tensor) -> Tensor:
    curved = power((pixels.clamp_min(_KNEE) + _OFFSET) / (1 + _OFFSET), _POWER)
    return curved.where(pixels > _KNEE, pixels / _SLOPE)


def to_pixels(light: Tensor) -> Tensor:
    curved = (1 + _OFFSET) * power(light.clamp_min(_KNEE / _SLOPE), 1 / _POWER) - _OFFSET
    return curved.where(light > _KNEE / _SLOPE, light * _SLOPE)


def light_slope(pixels: Tensor) -> Tensor:
    """Return the derivative of `to_light`, without its small step at the knee."""
    pixels = pixels.clamp_min(_KNEE)
    return _POWER / (1 + _OFFSET) * power((pixels + _OFFSET) / (1 + _OFFSET), _POWER - 1)


def to_opponents(colours: Tensor) -> Tensor:
    """Take N×3×H×W. A grey has differences of exactly 0."""
    red, green, blue = colours.unbind(1)
    planes = red + green + blue, (red - green) + (blue - green), red - blue
    return torch.stack(planes, dim=1) * like(colours, OPPONENTS[:, :1, None])


def from_opponents(planes: Tensor) -> Tensor:
    return torch.einsum("pc,npyx->ncyx", OPPONENTS.to(planes), planes)
