"""Saves what each model makes of the sample images, or compares that with what was saved."""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from skimage import data

from lowlight_ext import enhance
from lowlight_ext.ops.native import core


def results() -> dict[str, NDArray[np.generic]]:
    # Small, for the sake of emulators, and odd, so that vectors have tails.
    photo, cells = data.astronaut()[::3, ::3][:, :163] // 6, data.cell()[300:431, 350:489]
    random = np.random.default_rng(0)
    noisy = random.poisson(photo * 2.0).astype(np.uint8) // 2
    stack = (100 + random.poisson(cells[:67, :75] / 8, (5, 67, 75))).astype(np.uint16)
    return {
        "photo": enhance(noisy),
        "photo, float": enhance(noisy / np.float32(255)),
        "selfennet": enhance(noisy[::2, ::2], model="selfennet"),
        "polynet": enhance(noisy[::2, ::2], model="polynet"),
        "fluorescence": enhance(cells // 4),
        "fluorescence, stack": enhance(stack, channel_axis=None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "compare"])
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "save":
        np.savez(arguments.file, **results())
        return
    saved, worst = np.load(arguments.file), 0.0
    print(f"{sys.platform}, {core.instruction_set()}: largest differences, in 255ths of white")
    for name, result in results().items():
        white = 1 if result.dtype.kind == "f" else np.iinfo(result.dtype).max
        difference = np.abs(result.astype(float) - saved[name]).max() * 255 / white
        worst = np.maximum(worst, difference)
        print(f"  {name:<20} {difference:.3f}")
    if not worst <= 1:
        sys.exit("the results differ by more than 1/255")


if __name__ == "__main__":
    main()
