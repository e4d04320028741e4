"""Changes a photo's exposure in linear light, as a longer shutter time would."""

from torch import Tensor

# Light is taken as x (x + toe) / (1 + toe): close to sRGB, and cheap to invert.
TOE = 0.08
# This much of the range stays linear in the input, which keeps bright lights distinct.
HIGHLIGHT_SHARE = 0.2


def to_light(pixels: Tensor) -> Tensor:
    return pixels * (pixels + TOE) / (1 + TOE)


def from_light(light: Tensor) -> Tensor:
    scaled = light * (1 + TOE)
    return scaled / ((scaled + TOE * TOE / 4).sqrt() + TOE / 2)


def expose(pixels: Tensor, gain: Tensor | float) -> Tensor:
    """Multiply the light in the shadows by about `gain`, with a shoulder that keeps white."""
    light = to_light(pixels.clamp(0, 1))
    shoulder = gain * light / (1 + (gain - 1) * light)
    return from_light(shoulder.lerp(light, HIGHLIGHT_SHARE))


def gain_between(pixels: Tensor, exposed: Tensor) -> Tensor:
    """Return the gain with which `expose` takes the first to the second."""
    light = to_light(pixels)
    shoulder = (to_light(exposed) - HIGHLIGHT_SHARE * light) / (1 - HIGHLIGHT_SHARE)
    return shoulder * (1 - light) / (light * (1 - shoulder))


def unexpose(pixels: Tensor, gain: Tensor | float) -> Tensor:
    """Undo `expose`, which in light is a quadratic equation."""
    light = to_light(pixels.clamp(0, 1))
    b = gain - (gain - 1) * (HIGHLIGHT_SHARE + light)
    return from_light(2 * light / (b + (b * b + 4 * HIGHLIGHT_SHARE * (gain - 1) * light).sqrt()))
