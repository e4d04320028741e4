"""`enhance` against the paper's network, and on inputs of other shapes and dtypes."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import runtimes
import torch
from common import duration, hardware, in_turn, publish, table
from end_to_end import planes_for
from numpy.typing import NDArray
from skimage import data

from lowlight_ext import analyze, engine, enhance
from lowlight_ext.networks import SelfEnNet, load_network

SIZE = (400, 600)


def image_for(model: str, size: tuple[int, ...] = SIZE) -> NDArray[np.uint8]:
    return planes_for(model, (1, *size)).squeeze()


def against_the_paper() -> str:
    photo = image_for("photo")
    method = runtimes.plain(SelfEnNet(grid=1, published=True), "cpu")
    paper = runtimes.eager(runtimes.Whole(method, analyze(photo, model="selfennet"), photo), "cpu")
    on_cpu = partial(enhance, device="cpu")
    calls = {
        "The paper's network": partial(paper, photo),
        "`photo`, on a noisy photo": partial(on_cpu, photo, model="photo"),
        "`photo`, with `denoise=False`": partial(on_cpu, photo, model="photo", denoise=False),
        "`photo`, on a clean, well-lit photo": partial(on_cpu, data.coffee(), model="photo"),
        "`fluorescence`": partial(on_cpu, image_for("fluorescence"), model="fluorescence"),
        "`selfennet`": partial(on_cpu, photo, model="selfennet"),
    }
    times = in_turn(calls, rounds=5, repeats=2)
    slowest = times["The paper's network"]
    rows = [[name, duration(time), f"{slowest / time:.3g}×"] for name, time in times.items()]
    return table(["At 600×400", "Time", "As fast"], rows)


def training_step() -> str:
    network = load_network("photo").get_submodule("denoiser.network")
    blocks = torch.randn(16, 19, 48, 48).contiguous(memory_format=torch.channels_last)

    def eager() -> None:
        network(blocks).square().mean().backward()

    def ours() -> None:
        with engine.learning(network, torch.device("cpu")):
            eager()

    times = in_turn({"ours": ours, "eager": eager}, rounds=5, repeats=2)
    return (
        f"The photo denoiser's forward and backward pass on 16 patches of 96×96 takes "
        f"{duration(times['ours'])}, and {times['eager'] / times['ours']:.1f}× as long in eager "
        "PyTorch."
    )


def other_inputs(model: str) -> dict[str, tuple[int, partial[Any]]]:
    """Return for each input its number of pixels, and the call."""
    usual, small = image_for(model), image_for(model)[200:232, 200:232].copy()
    call = partial(enhance, model=model, device="cpu")
    images = {
        "600×400, uint8": usual,
        "600×400, uint16": usual * np.uint16(257),
        "600×400, float64": usual / 255,
        "32×32": small,
        "200,000×8": np.concatenate([usual[200:208]] * 334, axis=1)[:, :200_000],
        "6000×4000": image_for(model, (4000, 6000)),
    }
    if model == "photo":
        images["600×400, grey"] = usual[..., 1].copy()
    found = {name: (x.shape[0] * x.shape[1], partial(call, x)) for name, x in images.items()}
    recipe = analyze(usual, model=model)
    found["32×32, with a recipe"] = 32 * 32, partial(call, small, recipe=recipe)
    if model == "fluorescence":
        channels = np.stack([usual[start : start + 256, :256] for start in range(60)], axis=-1)
        found["256×256, 60 channels"] = channels.size, partial(call, channels, channel_axis=-1)
    return found


def per_pixel() -> str:
    cells: dict[str, list[str]] = {}
    for column, model in enumerate(("photo", "fluorescence")):
        for name, (pixels, call) in other_inputs(model).items():
            rounds, repeats = (1, 1) if pixels > 10**6 else (3, 20 if pixels < 10**4 else 2)
            time = in_turn({name: call}, rounds, repeats)[name]
            row = cells.setdefault(name, [""] * 4)
            row[2 * column : 2 * column + 2] = duration(time), f"{time / pixels * 1e9:.0f} ns"
    headers = ["Input", "`photo`", "Per pixel", "`fluorescence`", "Per pixel"]
    return table(headers, [[name, *row] for name, row in cells.items()])


def main() -> None:
    warnings.filterwarnings("ignore", "the recipe clips")
    publish("speed.md", "paper", against_the_paper(), training_step(), hardware())
    publish("speed.md", "inputs", per_pixel(), hardware())


if __name__ == "__main__":
    main()
