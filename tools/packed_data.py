"""Packs a model's training data small enough to travel, and trains from that pack.

Reading it takes only NumPy and Pillow. docs/development.md says what it loses.
"""

import argparse
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lowlight_ext import train
from lowlight_ext.training.micrographs import Arranged, Micrographs
from lowlight_ext.training.photo.sets import bracketed_scenes
from lowlight_ext.training.sources import Examples

Pixels = NDArray[Any]
EXACT: dict[str, Any] = {"format": "WebP", "lossless": True}
CLOSE: dict[str, Any] = {"format": "JPEG", "quality": 88, "subsampling": 0, "optimize": True}
SMALL: dict[str, Any] = {"format": "JPEG", "quality": 82, "optimize": True}
SIDE, PLANES = 160, 7


def thinned(pixels: Pixels) -> Pixels:
    """The whole picture, and the noise of each pixel as it is."""
    step = max(round(max(pixels.shape[:2]) / SIDE), 1)
    return pixels[::step, ::step]


def middle(pixels: Pixels) -> Pixels:
    top, left = (max(side - SIDE, 0) // 2 for side in pixels.shape[:2])
    return pixels[top : top + SIDE, left : left + SIDE]


ROLES: dict[str, tuple[str, Callable[[Pixels], Pixels], dict[str, Any]]] = {
    "lit": ("lit", middle, CLOSE),
    "low": ("lol/train/low", thinned, EXACT),
    "high": ("lol/train/high", thinned, SMALL),
    "val_low": ("lol/val/low", thinned, EXACT),
    "val_high": ("lol/val/high", thinned, SMALL),
    "noisy": ("camera/train/noisy", middle, EXACT),
    "clean": ("camera/train/clean", middle, EXACT),
    "finished": ("finished/train", thinned, SMALL),
    "night": ("night/train", thinned, SMALL),
}


def encoded(pixels: Pixels, settings: dict[str, Any]) -> Pixels:
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), **settings)
    return np.frombuffer(file.getvalue(), np.uint8)


def entries(model: str, data: Path) -> Iterator[tuple[str, Pixels]]:
    for role in ROLES if model == "photo" else ["lit"]:
        folder, reduced, settings = ROLES[role]
        examples = Examples((role, data / folder))
        for number in range(len(examples)):
            yield f"{role}/{number}", encoded(reduced(examples[number][0].pixels), settings)
    if model == "photo":
        for number, pairs in enumerate(bracketed_scenes(data / "outdoor/train")):
            scene = Examples.of_items([[*(frame for frame, _ in pairs), pairs[0][1]]])[0]
            frames = np.array([thinned(each.pixels) for each in scene])
            yield f"brackets/{number}/{len(frames)}", encoded(np.vstack(list(frames)), SMALL)
    else:
        for number, place in enumerate(Micrographs("high", data / "micrographs").places):
            yield f"micrographs/{number}", place.read()[:, :PLANES]


def unpacked(path: Path) -> dict[str, Any]:
    roles = defaultdict(list)
    with np.load(path) as pack:
        for name, content in pack.items():
            role, _, *frames = name.split("/")
            if role == "micrographs":
                roles["high"].append(content.view(Arranged))
            else:
                pixels = np.asarray(Image.open(io.BytesIO(content)))
                roles[role].append(np.array(np.split(pixels, int(frames[0]))) if frames else pixels)
    return roles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["pack", "train"])
    parser.add_argument("model", choices=["photo", "fluorescence"])
    parser.add_argument("pack", type=Path, help="an .npz file")
    parser.add_argument("-o", "--output", default="packed.safetensors")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--init")
    given = parser.parse_args()
    if given.action == "pack":
        content: Any = dict(entries(given.model, Path(os.environ["LOWLIGHT_DATA"])))
        np.savez_compressed(given.pack, **content)
    else:
        options = {name: getattr(given, name) for name in ("output", "minutes", "init")}
        train(given.model, **unpacked(given.pack), **options, data_name=given.pack.name)


if __name__ == "__main__":
    main()
