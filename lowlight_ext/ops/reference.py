"""The ops in plain torch: their definition, and what runs on devices that have no kernels.

Like the kernels, they compute 16-bit inputs in float32. Unlike them, they have second and
forward-mode derivatives.
"""

import contextlib
import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from lowlight_ext.ops import arguments


def power_map(x: Tensor, eta: Tensor | float, eps: float = 1e-6) -> Tensor:
    """See `lowlight_ext.ops.power_map`."""
    x, eta, eps = arguments.power_map(x, eta, eps)
    base = _wide(x).clamp_min(0) + eps
    return (base ** _wide(eta) if eps else _power_but_at_zero(base, _wide(eta))).to(x.dtype)


def polynomial(x: Tensor, coeffs: Tensor) -> Tensor:
    """See `lowlight_ext.ops.polynomial`."""
    x, coeffs = arguments.polynomial(x, coeffs)
    pixels = _wide(x)
    *lower, total = _wide(coeffs).split(x.shape[1], dim=1)
    for coefficient in reversed(lower):
        total = total * pixels + coefficient
    return (total * pixels + pixels).to(x.dtype)


def log_gradient_loss(x: Tensor, delta: float = 1.2, eps: float = 1e-4) -> Tensor:
    """See `lowlight_ext.ops.log_gradient_loss`."""
    x, delta, eps = arguments.log_gradient_loss(x, delta, eps)
    if x.numel() == 0:
        return x.mean()
    pixels = _wide(x)
    if x.shape[2] == x.shape[3] == 1:
        return x[:0].sum()
    log_luminance = (pixels.amax(dim=1, keepdim=True).clamp_min(0) + 1e-6).log()
    total = pixels.new_zeros(())
    for axis in (3, 2):
        if x.shape[axis] > 1:
            step = log_luminance.diff(dim=axis).abs()
            power = step**delta if delta >= 1 else _power_but_at_zero(step, delta)
            total = total + (pixels.diff(dim=axis).square() / (power + eps)).mean()
    return total.to(x.dtype)


def ssim(x: Tensor, y: Tensor, data_range: float = 1.0) -> Tensor:
    """See `lowlight_ext.ops.ssim`."""
    x, y, data_range = arguments.ssim(x, y, data_range)
    if x.numel() == 0:
        return (x + y).mean()
    first, second = _wide(x), _wide(y)
    mean_x, mean_y = _blur(first), _blur(second)
    cross, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    variances = _blur(first * first + second * second) - squares
    covariance = _blur(first * second) - cross
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    similarity = (2 * cross + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
    return similarity.mean().to(x.dtype)


def _wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _power_but_at_zero(base: Tensor, exponent: Tensor | float) -> Tensor:
    """Return the power, with a value and gradients of 0 where the base is 0."""
    zero = base == 0
    return torch.where(zero, 0, torch.where(zero, 1, base) ** exponent)


def _blur(images: Tensor) -> Tensor:
    radius, channels = arguments.SSIM_WINDOW // 2, images.shape[1]
    bell = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-radius, radius + 1)]
    taps = images.new_tensor([tap / sum(bell) for tap in bell]).repeat(channels, 1, 1, 1)
    # Variances are small differences of these means, which 16 bits would lose.
    full_precision = (
        contextlib.nullcontext()
        if images.is_meta
        else torch.autocast(images.device.type, enabled=False)
    )
    with full_precision:
        return conv2d(conv2d(images, taps, groups=channels), taps.mT, groups=channels)
