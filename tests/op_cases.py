"""Inputs for every op, and the comparison of an op with its reference in float64."""

import torch

from lowlight_ext import ops

OPS = ["power_map", "polynomial", "log_gradient_loss", "ssim", "tone_grid"]
LOSSES = ["log_gradient_loss", "ssim"]
NUMBERS = {
    "power_map": (1e-6,),
    "polynomial": (),
    "log_gradient_loss": (1.2, 1e-4),
    "ssim": (1.0,),
    "tone_grid": (2.0, 3.0, 20.0, 30.0),
}
# Of the largest error, as a share of the largest expected value.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def _offset(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


LAYOUTS = {
    "contiguous": lambda t: t,
    "channels_last": lambda t: t.contiguous(memory_format=torch.channels_last),
    "transposed": lambda t: t.mT.contiguous().mT,
    "stepped": lambda t: t.repeat_interleave(2, dim=3)[..., ::2],
    "cropped": lambda t: torch.nn.functional.pad(t, (3, 2, 1, 1), value=torch.nan)[..., 1:-1, 3:-2],
    "offset": _offset,
    "expanded": lambda t: t[:1, :, :, :1].expand(t.shape),
}


def inputs_for(name, shape=(2, 3, 13, 17), dtype=torch.float64, device="cpu"):
    n, c, h, w = shape = (shape[0], 3, *shape[2:]) if name == "tone_grid" else shape
    # Steps of 1/256 give the ties and flat spots of real images, and keep float32 away from the
    # nearly equal neighbours at which the gradient of log_gradient_loss is ill-conditioned.
    x = torch.randint(-8, 256, shape) / 256
    others = {
        "power_map": [torch.rand(n, 1, h, w) * 1.5 + 0.2],
        "polynomial": [torch.randn(n, 3 * c, h, w)],
        "log_gradient_loss": [],
        "ssim": [x * 0.7 + torch.rand(shape) * 0.3],
        "tone_grid": [torch.rand(n, 10, 3, 4) * 3 + 0.5],
    }
    return [tensor.to(device, dtype) for tensor in (x, *others[name])]


def evaluate(function, tensors, grad, wanted=None, **options):
    """Return the result, followed by the gradients that are wanted."""
    wanted = wanted or [True] * len(tensors)
    leaves = [t.detach().requires_grad_(w) for t, w in zip(tensors, wanted, strict=True)]
    result = function(*leaves, **options)
    gradients = torch.autograd.grad(result, [t for t in leaves if t.requires_grad], grad)
    return [result.detach(), *gradients]


def incoming_gradient(name, x):
    # Large, as with loss scaling, so that float16 can hold the gradients of a mean.
    return x.new_tensor(32) if name in LOSSES else (torch.rand(x.shape) / 8).to(x)


def assert_close(actual, expected, tolerance):
    actual = actual.cpu().double()
    finite = expected[expected.isfinite()]
    scale = finite.abs().max().item() if finite.numel() else 0
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=tolerance * max(scale, 1e-3), equal_nan=True
    )


def assert_matches_reference(name, tensors, wanted=None, layout="contiguous", **options):
    x = tensors[0]
    grad = incoming_gradient(name, x)
    grad = LAYOUTS[layout](grad) if grad.ndim else grad
    actual = evaluate(getattr(ops, name), tensors, grad, wanted, **options)
    exact = [tensor.cpu().double() for tensor in (grad, *tensors)]
    expected = evaluate(getattr(ops.reference, name), exact[1:], exact[0], wanted, **options)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.device) == (x.dtype, x.device)
        assert_close(ours, theirs, TOLERANCE[x.dtype])
