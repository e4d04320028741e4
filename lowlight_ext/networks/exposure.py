"""Changes a photo's exposure in linear light, as a longer shutter time would."""

import torch
from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.ops.reference import HIGHLIGHT_SHARE, to_light


def expose(images: Tensor, gain: Tensor | float, saturation: Tensor | float = 1.0) -> Tensor:
    """Tone each N×3×H×W image by one node of a grid. A gain below 1 undoes its reciprocal."""
    node = images.new_empty(len(images), 2)
    node[:, 0], node[:, 1] = gain, saturation
    return ops.tone_grid(images, node[:, :, None, None])


def expose_greys(levels: Tensor, gain: Tensor) -> Tensor:
    """Return what each of N gains makes of some grey levels, as N×levels."""
    return expose(levels.expand(len(gain), 3, 1, -1), gain)[:, 0, 0]


def gain_between(pixels: Tensor, exposed: Tensor) -> Tensor:
    """Return the gain with which `expose` takes the first to the second."""
    light = to_light(pixels)
    shoulder = (to_light(exposed) - HIGHLIGHT_SHARE * light) / (1 - HIGHLIGHT_SHARE)
    return shoulder * (1 - light) / (light * (1 - shoulder))


def soft_bins(levels: Tensor, count: int) -> Tensor:
    """Share N×1×... levels from 0 to 1 between the two nearest of `count` bins, along axis 1."""
    centres = torch.arange(count, device=levels.device).view(-1, *[1] * (levels.ndim - 2))
    return (1 - (levels * (count - 1) - centres).abs()).clamp_min(0)


def detail(grey: Tensor) -> Tensor:
    """Return how much N×1×H×W levels differ from their neighbours, from 0 to 1.

    It tells a dark thing, which is worth lifting, from a black ground or a night sky.
    """
    logarithm = (grey + 0.01).log()
    down = logarithm.diff(dim=2, append=logarithm[:, :, -1:]).abs()
    across = logarithm.diff(dim=3, append=logarithm[:, :, :, -1:]).abs()
    return (2 * (down + across)).tanh()


def chroma(images: Tensor) -> Tensor:
    """Return how colourful N×3×H×W pixels are, from 0 to 1."""
    brightest = images.amax(dim=1, keepdim=True)
    return (brightest - images.amin(dim=1, keepdim=True)) / (brightest + 0.02)


def ramp(values: Tensor, none: float, full: float) -> Tensor:
    """Rise from 0 at `none` to 1 at `full`."""
    return ((values - none) / (full - none)).clamp(0, 1)
