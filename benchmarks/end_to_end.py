"""`enhance` against the same weights in other runtimes, and against CLAHE."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import runtimes
import torch
from common import duration, hardware, in_turn, publish, table
from numpy.typing import NDArray
from skimage.exposure import equalize_adapthist

from lowlight_ext import analyze, enhance, samples
from lowlight_ext.catalogue import MODELS
from lowlight_ext.networks import load_network

SIZES = {
    "600×400": (1, 400, 600),
    "1080p": (1, 1080, 1920),
    "24 MP": (1, 4000, 6000),
    "100×512×512": (100, 512, 512),
}
RUNTIMES = ["Eager", "ONNX Runtime", "OpenVINO"]


def planes_for(name: str, size: tuple[int, ...]) -> NDArray[np.uint8]:
    grey = name == "fluorescence"
    plane = (
        (samples.dim_micrograph()[5, ..., None] // 2).astype(np.uint8)
        if grey
        else samples.dim_photo()
    )
    widths = [(0, max(wanted - has, 0)) for wanted, has in zip(size[1:], plane.shape, strict=False)]
    padded = np.pad(plane, [*widths, (0, 0)], mode="symmetric")[: size[1], : size[2]]
    return np.stack([padded] * size[0])


def clahe(planes: NDArray[np.uint8]) -> None:
    for plane in planes:
        equalize_adapthist(plane.squeeze())


def measure(name: str, label: str, device: str) -> tuple[dict[str, float], int]:
    """Return the seconds of each contender, and our largest difference from eager PyTorch."""
    planes, method = planes_for(name, SIZES[label]), runtimes.plain(load_network(name), device)
    needs = method.needs(stacked=False)
    image, small = planes.squeeze(), label == "600×400"
    # The other runtimes are given one plane at a time.
    options: dict[str, Any] = {"model": name, "stack_axis": None, "device": device}
    recipe = analyze(image, **options)
    window = planes[0, *(runtimes.windows(size, needs)[0] for size in planes.shape[1:3])].copy()
    others = runtimes.runners(runtimes.Whole(method, recipe, window), window, device)
    ours = enhance(window.squeeze(), recipe=recipe, device=device)
    difference = int(abs(ours.astype(int) - others["Eager"](window).squeeze()).max())
    calls: dict[str, Any] = {
        "enhance": partial(enhance, image, **options),
        "recipe": partial(enhance, image, recipe=recipe, device=device),
        **{other: partial(runtimes.tiled, run, planes, needs) for other, run in others.items()},
    }
    if name in ("photo", "fluorescence"):
        calls["CLAHE"] = partial(clahe, planes)
    rounds = 5 if small else 3 if label == "1080p" and name in ("photo", "fluorescence") else 1
    return in_turn(calls, rounds, repeats=2 if small else 1), difference


def cost_of_neighbours(device: str) -> float:
    stack = np.tile(samples.dim_micrograph(), (4, 2, 2))[:, :512, :512]
    calls = {
        str(axis): partial(enhance, stack, stack_axis=axis, device=device) for axis in (0, None)
    }
    together, alone = in_turn(calls, 3).values()
    return together / alone


def ceiling(device: str) -> float:
    side = 2048 if device == "cpu" else 8192
    matrix = torch.rand(side, side, device=device)
    return 2 * side**3 / in_turn({"": lambda: matrix @ matrix}, 3, repeats=2)[""] / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    device, rows, differences = arguments.device, [], []
    others = [*RUNTIMES, runtimes.AT_ITS_DEFAULT] if device == "cpu" else RUNTIMES[:1]
    columns = ["enhance", "recipe", *others, "CLAHE"]
    for label in arguments.sizes:
        for name in MODELS if SIZES[label][0] == 1 else ["fluorescence"]:
            times, difference = measure(name, label, device)
            leads = (min(times[x] for x in some) / times["recipe"] for some in (others[:3], others))
            cells = [duration(times[column]) if column in times else "" for column in columns]
            rows.append([label, f"`{name}`", *cells, *(f"{lead:.1f}×" for lead in leads)])
            if label == "600×400":
                differences.append(difference)
    headers = [
        "Size",
        "Model",
        "`enhance`",
        "With a recipe",
        *columns[2:],
        "Lead in float32",
        "Lead on all",
    ]
    summary = (
        "Our results differ from eager PyTorch's by at most "
        f"{max(differences, default=0)}/255, with the check. A large matrix product runs at "
        f"{ceiling(device):.0f} GFLOP/s. With its neighbouring planes, a 48×512×512 stack takes "
        f"{cost_of_neighbours(device):.2f}× as long as plane by plane."
    )
    publish("speed.md", f"enhance-{device}", table(headers, rows), summary, hardware(device))


if __name__ == "__main__":
    main()
