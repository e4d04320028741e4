"""Forward plus backward of each op in float32: ours, eager PyTorch and torch.compile."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from common import duration, hardware, in_turn, publish, table
from torch import Tensor
from torch.nn.functional import conv2d

from lowlight_ext import ops

SHAPES = [(4, 3, 128, 128), (16, 3, 256, 256), (1, 3, 2160, 3840)]
# Channels of the second input, and how many of the inputs need a gradient.
CASES = {
    "power_map": (1, 2),
    "polynomial": (9, 2),
    "log_gradient_loss": (0, 1),
    "ssim": (3, 1),
    "tone_grid": (50, 2),
}
GRID = (12, 12)


def usual_ssim(x: Tensor, y: Tensor) -> Tensor:
    """As other libraries write it. The reference pays for exactness, which would flatter us."""
    maps = torch.cat([x, y, x * x + y * y, x * y], dim=1)
    bell = (torch.arange(-5.0, 6.0, device=x.device).square() / (-2 * 1.5**2)).exp()
    taps = (bell / bell.sum()).repeat(channels := maps.shape[1], 1, 1, 1)
    blurred = conv2d(conv2d(maps, taps, groups=channels), taps.mT, groups=channels)
    mean_x, mean_y, powers, products = blurred.chunk(4, dim=1)
    cross, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    top = (2 * cross + 1e-4) * (2 * (products - cross) + 9e-4)
    return (top / ((squares + 1e-4) * (powers - squares + 9e-4))).mean()


def step(op: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> None:
    torch.autograd.grad(op(*inputs), [each for each in inputs if each.requires_grad], grad)


def peak_bytes(call: Callable[[], Any], device: str) -> int:
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))


def measure(name: str, shape: tuple[int, ...], device: str) -> list[str]:
    channels, learning = CASES[name]
    size = GRID if name == "tone_grid" else shape[2:]
    shapes = [shape, (shape[0], channels, *size)][: 1 + bool(channels)]
    inputs = [
        torch.rand(s, device=device, requires_grad=i < learning) for i, s in enumerate(shapes)
    ]
    ours, eager = getattr(ops, name), usual_ssim if name == "ssim" else getattr(ops.reference, name)
    grad = torch.rand_like(ours(*inputs))
    torch.compiler.reset()
    compiled = torch.compile(eager, fullgraph=True, dynamic=False)
    ways = {"ours": ours, "eager": eager, "compiled": compiled}
    calls = {way: partial(step, op, inputs, grad) for way, op in ways.items()}
    for call in calls.values():
        call()
    peaks = " / ".join(f"{peak_bytes(call, device) / 2**20:.0f}" for call in calls.values())

    # Both passes read the inputs; the result is written, its gradient read, and theirs written.
    moved = sum(each.numel() * (2 + each.requires_grad) for each in inputs) + 2 * grad.numel()
    source, target = torch.rand(2, moved // 2, device=device)
    calls["copy"] = partial(target.copy_, source)
    repeats = max(2**23 // inputs[0].numel(), 1) if device == "cpu" else 20
    times = in_turn(calls, rounds=7 if repeats > 1 else 3, repeats=repeats)
    ratios = [f"{times[way] / times['ours']:.1f}×" for way in ("eager", "compiled")]
    return [f"`{name}`", "×".join(map(str, shape)), *map(duration, times.values()), *ratios, peaks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    rows = [measure(name, shape, device) for name in CASES for shape in SHAPES]
    headers = ["Op", "Shape", "Ours", "Eager", "Compiled", "Copy", "Against eager"]
    headers += ["Against compiled", "Peak MiB: ours / eager / compiled"]
    publish("speed.md", f"ops-{device}", table(headers, rows), hardware(device))


if __name__ == "__main__":
    main()
