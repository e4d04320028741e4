"""The public ops: fused where the device has kernels, and the reference elsewhere."""

from torch import Tensor

from lowlight_ext.ops import arguments, reference
from lowlight_ext.ops.native import has_kernels
from lowlight_ext.ops.registration import define

_power_map = define("power_map", "Tensor x, Tensor eta, float eps", result="pixels")
_polynomial = define("polynomial", "Tensor x, Tensor coeffs", result="pixels")
_log_gradient = define("log_gradient_loss", "Tensor x, float delta, float eps", result="scalar")
_ssim = define("ssim", "Tensor x, Tensor y, float data_range", result="scalar")
_ssim_per_image = define(
    "ssim_per_image", "Tensor x, Tensor y, float data_range", result="per image", kernel="ssim"
)
_tone_grid = define(
    "tone_grid",
    "Tensor x, Tensor grid, float top, float left, Scalar height, Scalar width",
    result="pixels",
    plain=reference.placed_tone_grid,
)


def power_map(x: Tensor, eta: Tensor | float, eps: float = 1e-6) -> Tensor:
    """Raise each pixel to its own exponent: ``(max(x, 0) + eps) ** eta``.

    Parameters
    ----------
    x : N×C×H×W tensor
    eta : tensor that broadcasts to `x`, or a number
    eps : float
        Keeps the gradient finite near black. With 0, black stays 0 and has a gradient of 0.

    Examples
    --------
    >>> import torch
    >>> power_map(torch.tensor([[[[0.0, 0.25]]]]), 0.5, eps=0)
    tensor([[[[0.0000, 0.5000]]]])
    """
    checked = arguments.power_map(x, eta, eps)
    return (_power_map if has_kernels(x.device) else reference.power_map)(*checked)


def polynomial(x: Tensor, coeffs: Tensor) -> Tensor:
    """Apply each pixel's own polynomial: ``x + A_1 * x + A_2 * x**2 + ... + A_n * x**n``.

    Parameters
    ----------
    x : N×C×H×W tensor
    coeffs : N×(n·C)×H×W tensor
        The channels of ``A_1``, then those of ``A_2``, and so on. N, H and W broadcast.

    Examples
    --------
    >>> import torch
    >>> polynomial(torch.full((1, 1, 1, 1), 0.5), torch.tensor([1.0, -1.0]).view(1, 2, 1, 1))
    tensor([[[[0.7500]]]])
    """
    checked = arguments.polynomial(x, coeffs)
    return (_polynomial if has_kernels(x.device) else reference.polynomial)(*checked)


def log_gradient_loss(x: Tensor, delta: float = 1.2, eps: float = 1e-4) -> Tensor:
    """Penalise differences between neighbours, except across edges in log luminance.

    With ``l = log(max(brightest channel, 0) + 1e-6)`` and ``d`` the difference of neighbours, this
    is the mean of ``d(x)**2 / (abs(d(l))**delta + eps)`` along X plus the same along Y. The
    gradient flows through the denominator too. An axis of length 1 adds 0.

    Parameters
    ----------
    x : N×C×H×W tensor
    delta : float
        The higher, the more a strong edge is spared.
    eps : float
        Bounds the weight of a flat region.

    Examples
    --------
    >>> import torch
    >>> log_gradient_loss(torch.full((1, 3, 8, 8), 0.2))
    tensor(0.)
    """
    checked = arguments.log_gradient_loss(x, delta, eps)
    return (_log_gradient if has_kernels(x.device) else reference.log_gradient_loss)(*checked)


def ssim(
    x: Tensor, y: Tensor, data_range: float = 1.0, reduction: arguments.Reduction = "mean"
) -> Tensor:
    """Return the mean structural similarity over all 11×11 Gaussian windows (σ 1.5) that fit.

    Parameters
    ----------
    x, y : N×C×H×W tensors
        At least 11×11 pixels. Each channel is compared on its own.
    data_range : float
        The distance from black to white.
    reduction : {"mean", "sum", "none"}
        What is done with the N values of the images.

    Examples
    --------
    >>> import torch
    >>> image = torch.rand(1, 3, 16, 16)
    >>> round(ssim(image, image).item(), 4)
    1.0
    >>> ssim(image, image, reduction="none")
    tensor([1.])
    """
    checked = arguments.ssim(x, y, data_range, reduction)
    if not has_kernels(x.device):
        return reference.ssim(*checked, reduction)
    if reduction == "mean":
        return _ssim(*checked)
    values = _ssim_per_image(*checked).flatten()
    return values.sum() if reduction == "sum" else values


def tone_grid(x: Tensor, grid: Tensor, place: arguments.Place | None = None) -> Tensor:
    """Expose and saturate each pixel by what a bilateral grid holds for its place and brightness.

    A gain multiplies linear light in the shadows, with a shoulder that keeps white. A gain below 1
    exactly undoes its reciprocal. Saturation then scales each colour's distance from their mean.

    Parameters
    ----------
    x : N×3×H×W tensor
        Encoded as sRGB is, and clamped to 0..1.
    grid : N×(2·depth)×rows×columns tensor
        The gains of all bins, which must be above 0, then their saturations. Both are interpolated
        linearly. `reference.bin_levels` gives the grey for which each bin stands.
        N broadcasts.
    place : (top, left, height, width)
        If `x` is a tile: where it starts in the frame that the grid covers, and that frame's size.

    Examples
    --------
    >>> import torch
    >>> grid = torch.tensor([4.0, 1.0]).view(1, 2, 1, 1)
    >>> tone_grid(torch.tensor([0.0, 0.1, 1.0]).view(1, 3, 1, 1), grid).flatten()
    tensor([0.0000, 0.2051, 1.0000])
    """
    x, grid, frame = arguments.tone_grid(x, grid, place)
    if has_kernels(x.device):
        return _tone_grid(x, grid, *frame)
    return reference.tone_grid(x, grid, place)
