"""The ops in plain torch: their definition, and what runs on devices that have no kernels.

Like the kernels, they compute 16-bit inputs in float32. Unlike them, they have second and
forward-mode derivatives.
"""

import itertools

import torch
from torch import Tensor

from lowlight_ext.ops import arguments

# Light is taken as x (x + toe) / (1 + toe): close to sRGB, and cheap to invert.
_TOE = 0.08
# This much of the range stays linear in the input, which keeps bright lights distinct.
HIGHLIGHT_SHARE = 0.2
_RADIUS = arguments.SSIM_WINDOW // 2


def power_map(x: Tensor, eta: Tensor | float, eps: float = 1e-6) -> Tensor:
    """See `lowlight_ext.ops.power_map`."""
    x, eta, eps = arguments.power_map(x, eta, eps)
    base = _clamp(_wide(x), 0) + eps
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
    log_luminance = (_clamp(pixels.amax(dim=1, keepdim=True), 0) + 1e-6).log()
    total = pixels.new_zeros(())
    for axis in (3, 2):
        if x.shape[axis] > 1:
            step = _steps(log_luminance, axis).abs()
            power = step**delta if delta >= 1 else _power_but_at_zero(step, delta)
            total = total + (_steps(pixels, axis).square() / (power + eps)).mean()
    return total.to(x.dtype)


def ssim(
    x: Tensor, y: Tensor, data_range: float = 1.0, reduction: arguments.Reduction = "mean"
) -> Tensor:
    """See `lowlight_ext.ops.ssim`."""
    x, y, data_range = arguments.ssim(x, y, data_range, reduction)
    means, variances = _window_statistics(torch.stack([_wide(x) + _wide(y), _wide(x) - _wide(y)]))
    # In terms of x + y and x - y, both factors have one form, with their constants doubled.
    similarity = _agreement(means * means, 2 * (0.01 * data_range) ** 2)
    similarity = similarity * _agreement(variances, 2 * (0.03 * data_range) ** 2)
    result = similarity.mean() if reduction == "mean" else similarity.mean(dim=(1, 2, 3))
    return (result.sum() if reduction == "sum" else result).to(x.dtype)


def ssim_per_image(x: Tensor, y: Tensor, data_range: float) -> Tensor:
    """`ssim` as N×1×1×1, which is how the registered op returns it."""
    return ssim(x, y, data_range, "none")[:, None, None, None]


def tone_grid(x: Tensor, grid: Tensor, place: arguments.Place | None = None) -> Tensor:
    """See `lowlight_ext.ops.tone_grid`."""
    x, grid, place = arguments.tone_grid(x, grid, place)
    return placed_tone_grid(x, grid, *place)


def placed_tone_grid(x: Tensor, grid: Tensor, *place: float) -> Tensor:
    """`tone_grid` for checked arguments, as the registered op takes them."""
    light = to_light(_clamp(_wide(x), 0, 1))
    guide = _from_light(_from_light(light.mean(dim=1, keepdim=True)))
    gain, saturation = _slice(_wide(grid), guide, place).split(1, dim=1)
    toned = _from_light(_expose(light, gain))
    return (toned + (saturation - 1) * (toned - toned.mean(dim=1, keepdim=True))).to(x.dtype)


def bin_levels(depth: int) -> Tensor:
    """Return the grey for which each bin of a `tone_grid` stands. Half lie below a quarter."""
    return to_light(torch.linspace(0, 1, depth, dtype=torch.float32))


def to_light(pixels: Tensor) -> Tensor:
    """Return the linear light that `tone_grid` takes pixels to stand for."""
    return pixels * (pixels + _TOE) / (1 + _TOE)


def _from_light(light: Tensor) -> Tensor:
    scaled = light * (1 + _TOE)
    return scaled / ((scaled + _TOE * _TOE / 4).sqrt() + _TOE / 2)


def _expose(light: Tensor, gain: Tensor) -> Tensor:
    shoulder = gain * light / (1 + (gain - 1) * light)
    # Undoing the reciprocal gain is a quadratic equation.
    less = gain.clamp_max(1)
    b = 1 - (1 - less) * (light + HIGHLIGHT_SHARE)
    root = (b * b + 4 * HIGHLIGHT_SHARE * (1 - less) * less * light).sqrt()
    return torch.where(
        gain < 1, 2 * less * light / (b + root), shoulder.lerp(light, HIGHLIGHT_SHARE)
    )


def _slice(grid: Tensor, guide: Tensor, place: tuple[float, ...]) -> Tensor:
    """Interpolate the grid at each pixel's place and guide, which gives N×2×H×W."""
    count, channels, rows, columns = grid.shape
    depth, (top, left, height, width) = channels // 2, place

    def positions(size: int, start: float, extent: float, nodes: int) -> Tensor:
        pixels = torch.arange(size, dtype=grid.dtype, device=grid.device)
        return ((pixels + start + 0.5) * (nodes / extent) - 0.5).clamp(0, nodes - 1)

    def neighbours(position: Tensor, nodes: int) -> list[tuple[Tensor, Tensor]]:
        first = position.detach().nan_to_num().floor().clamp(0, max(nodes - 2, 0))
        share = position - first
        return [(first.long(), 1 - share), ((first.long() + 1).clamp_max(nodes - 1), share)]

    corners = itertools.product(
        neighbours(guide * (depth - 1), depth),
        neighbours(positions(guide.shape[2], top, height, rows)[:, None], rows),
        neighbours(positions(guide.shape[3], left, width, columns), columns),
    )
    nodes = grid.reshape(count, 2, depth * rows * columns).expand(guide.shape[0], -1, -1)
    total = guide.new_zeros(())
    for (z, along), (y, down), (x, across) in corners:
        index = ((z * rows + y) * columns + x).flatten(2).expand(-1, 2, -1)
        total = total + nodes.gather(2, index).unflatten(2, guide.shape[2:]) * along * down * across
    return total


def _wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _power_but_at_zero(base: Tensor, exponent: Tensor | float) -> Tensor:
    """Return the power, with a value and gradients of 0 where the base is 0."""
    zero = base == 0
    return torch.where(zero, 0, torch.where(zero, 1, base) ** exponent)


def _steps(images: Tensor, axis: int) -> Tensor:
    """`diff`, which the TorchScript exporter to ONNX lacks."""
    return images[:, :, 1:] - images[:, :, :-1] if axis == 2 else images[..., 1:] - images[..., :-1]


def _clamp(x: Tensor, low: float, high: float | None = None) -> Tensor:
    """`clamp` with the gradient passing at the bounds too, on which torch's releases differ."""
    x = torch.where(x >= low, x, torch.where(x < low, low, x.detach()))  # NaN stays, with no slope.
    return x if high is None else torch.where(x > high, high, x)


def _agreement(of_sum_and_difference: Tensor, constant: float) -> Tensor:
    of_sum, of_difference = of_sum_and_difference.unbind()
    return (of_sum - of_difference + constant) / (of_sum + of_difference + constant)


def _window_statistics(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance of each window in the last two of five axes, transposed."""
    offsets = torch.arange(-_RADIUS, _RADIUS + 1, dtype=images.dtype, device=images.device)
    bell = (offsets * offsets / (-2 * 1.5**2)).exp()
    weights = (bell / bell.sum()).view(-1, 1, 1, 1, 1, 1)

    def along_rows(taps: Tensor) -> tuple[Tensor, Tensor]:
        # From the middle sample: with an offset, the samples' own squares would cancel to noise.
        middle = taps[_RADIUS].detach()
        deviations = taps - middle
        weighted = deviations * weights
        shift = weighted.sum(0)
        return middle + shift, (weighted * deviations).sum(0) - shift * shift

    row_means, within_rows = along_rows(_taps(images))
    means, between_rows = along_rows(_taps(row_means.transpose(3, 4)))
    return means, between_rows + (_taps(within_rows.transpose(3, 4)) * weights).sum(0)


def _taps(images: Tensor) -> Tensor:
    """`unfold`, which the TorchScript exporter to ONNX has only for fixed sizes."""
    starts = range(arguments.SSIM_WINDOW)
    return torch.stack([images[..., tap : tap - 2 * _RADIUS or None] for tap in starts])
