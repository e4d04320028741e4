"""What a camera makes of a scene: light, noise, demosaicing and compression."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.training.noise import correlate, normal

_GAMMA = 2.2
_BAYER = torch.tensor([[[1.0, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])


def scale_light(pixels: Tensor, factor: Tensor | float) -> Tensor:
    return (pixels * factor ** (1 / _GAMMA)).clamp_max(1)


def tint(rng: np.random.Generator, weakest: float) -> Tensor:
    """Return factors for red, green and blue light. Without them a network learns to fade tints."""
    factors = torch.from_numpy(weakest ** rng.random((3, 1, 1))).float()
    return factors / factors.max()


def with_sensor_noise(rng: np.random.Generator, clean: Tensor, deviation: float) -> Tensor:
    """Add shot and read noise to 3×H×W pixels, of about `deviation` at their mean."""
    light = _decode(clean)
    level = max(float(clean.mean()), 0.01)
    mean, brighter = _decode(torch.tensor([level, level + deviation])).tolist()
    read_share = rng.random() ** 2
    variance = (1 - read_share) * light / mean + read_share
    noise = _processed_noise(rng, clean.shape, variance.sqrt())
    return _encode((light + (brighter - mean) * noise).clamp(0, 1))


def with_plain_noise(rng: np.random.Generator, clean: Tensor, deviation: float) -> Tensor:
    """Add noise that does not depend on the light, as film, scanners and video links do."""
    noise = normal(rng, clean.shape) + 2 * rng.random() ** 4 * normal(rng, clean.shape[1:])
    return (clean + deviation * correlate(rng, noise / noise.std())).clamp(0, 1)


def compressed(rng: np.random.Generator, pixels: Tensor, lowest_quality: int) -> Tensor:
    """Pass 3×H×W pixels through JPEG, whose blocks may start anywhere."""
    top, left = (int(each) for each in rng.integers(8, size=2))
    padded = F.pad(pixels, (left, 0, top, 0), mode="replicate")
    picture = Image.fromarray((padded * 255).round().byte().permute(1, 2, 0).numpy())
    quality, file = int(rng.integers(lowest_quality, 98)), io.BytesIO()
    picture.save(file, "JPEG", quality=quality, subsampling=int(rng.choice([0, 1, 2, 2])))
    return torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[:, top:, left:] / 255


def _processed_noise(rng: np.random.Generator, shape: torch.Size, deviation: Tensor) -> Tensor:
    """Return noise as a camera's processing leaves it, of about this `deviation`."""
    noise = normal(rng, shape)
    if rng.random() < 0.6:
        noise = _demosaiced(rng, noise)
    else:
        noise = correlate(rng, noise + rng.random() * normal(rng, shape[1:]))
    # White balance amplifies red and blue, and the colour matrix their differences.
    balance = torch.from_numpy(rng.uniform([1, 1, 1], [1.6, 1, 1.8])).float()[:, None, None]
    noise = noise * balance / noise.std() * deviation
    grey = noise.mean(0)
    colour = (noise - grey) * rng.uniform(0.8, 1.8)
    if rng.random() < 0.3:
        # A camera's own noise reduction leaves blotches of colour.
        factor = int(rng.choice([2, 4, 8]))
        coarse = F.avg_pool2d(colour[None], factor) * factor ** rng.uniform(0, 0.7)
        colour = F.interpolate(coarse, shape[1:], mode="bicubic")[0] + 0.3 * rng.random() * colour
    return 0.7 * (grey + colour)


def _demosaiced(rng: np.random.Generator, noise: Tensor) -> Tensor:
    """Keep one colour of each pixel and interpolate the rest, more or less guided by green."""
    shift = tuple(int(each) for each in rng.integers(2, size=2))
    measured = _BAYER.roll(shift, (1, 2)).repeat(1, noise.shape[1] // 2, noise.shape[2] // 2)

    def spread(values: Tensor) -> Tensor:
        for axis in (1, 2):
            values = values + (values.roll(1, axis) + values.roll(-1, axis)) / 2
        return values

    def filled(values: Tensor) -> Tensor:
        return (spread(values * measured) / spread(measured)).lerp(values, measured)

    plain = filled(noise)
    luma = plain[1] + rng.uniform(0, 0.6) * (noise * measured).sum(0) * (1 - measured[1])
    return plain.lerp(luma + filled(noise - luma), rng.uniform(0.3, 1))


def _decode(pixels: Tensor) -> Tensor:
    """Return the light of sRGB pixels."""
    return torch.where(pixels < 0.04045, pixels / 12.92, ((pixels + 0.055) / 1.055) ** 2.4)


def _encode(light: Tensor) -> Tensor:
    return torch.where(light < 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
