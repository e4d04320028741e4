"""What an awkward layout costs the analysis, and what being files costs small images."""

import argparse
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from common import duration, hardware, in_turn, publish, table
from PIL import Image

from lowlight_ext import analyze, analyze_files, enhance, enhance_file, samples


def micrographs(shape: tuple[int, ...]) -> np.ndarray:
    """With fresh noise, as a codec would find the repeats of a tiled sample."""
    plane = samples.dim_micrograph()[5]
    tiled = np.pad(plane, [(0, max(side - len(plane), 0)) for side in shape[-2:]], "wrap")
    noise = np.random.default_rng(0).integers(0, 4, shape, np.uint16)
    return noise + tiled[: shape[-2], : shape[-1]]


def compared(name: str, slow: Callable[[], Any], fast: Callable[[], Any], rounds: int) -> list[str]:
    own, other = in_turn({"slow": slow, "fast": fast}, rounds).values()
    return [name, duration(own), duration(other), f"{own / other:.2f}×"]


def layouts(folder: Path) -> list[list[str]]:
    plane = micrographs((8192, 8192))
    deflate: Any = {"compression": "zlib", "compressionargs": {"level": 1}}
    tifffile.imwrite(folder / "strip.tif", plane, rowsperstrip=len(plane), **deflate)
    tifffile.imwrite(folder / "tiles.tif", plane, tile=(512, 512), **deflate)
    pairs = {"An 8192×8192 TIFF in one strip, against tiles of 512": ("strip.tif", "tiles.tif")}
    for side in (1024, 2048):
        stack = micrographs((64, side, side))
        for name, chunks in (("deep", (64, 256, 256)), ("flat", (1, 512, 512))):
            path = folder / f"{name}{side}.zarr"
            zarr.create_array(path, data=stack, chunks=chunks, dimension_names=[*"zyx"])
        name = f"64×{side}×{side} Zarr in chunks of 64×256×256, against 1×512×512"
        pairs[name] = f"deep{side}.zarr", f"flat{side}.zarr"
    return [
        compared(name, *(partial(analyze_files, folder / f, device="cpu") for f in files), 3)
        for name, files in pairs.items()
    ]


def small_files(folder: Path, count: int, side: int, suffix: str) -> list[str]:
    is_plate, rng = suffix == ".tif", np.random.default_rng(0)
    whole = samples.dim_micrograph()[5] if is_plate else samples.dim_photo()
    corners = rng.integers(0, np.array(whole.shape[:2]) - side + 1, (count, 2))
    paths = [folder / "in" / f"{number:05}{suffix}" for number in range(count)]
    (folder / "in").mkdir()
    for path, (y, x) in zip(paths, corners, strict=True):
        Image.fromarray(whole[y : y + side, x : x + side]).save(path)
    arrays = [np.array(Image.open(path)) for path in paths]

    def from_files() -> None:
        enhance_file(folder / "in", folder / "out", progress=False, device="cpu")

    def from_arrays() -> None:
        recipe = analyze(arrays, device="cpu") if is_plate else None
        for array in arrays:
            enhance(array, recipe=recipe, device="cpu")

    enhance_file(paths[0], folder / f"first{side}{suffix}", device="cpu")
    kind = "16-bit TIFFs" if is_plate else f"{suffix[1:].upper()} photos"
    row = compared(f"{count:,} {kind} of {side}×{side}", from_files, from_arrays, 1)
    for name in ("in", "out"):
        shutil.rmtree(folder / name)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    count = parser.parse_args().files
    warnings.filterwarnings("ignore", ".*the (recipe clips|shared range)")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kinds = [(64, ".tif"), (256, ".tif"), (256, ".png")]
        folders = [small_files(folder, count, side, suffix) for side, suffix in kinds]
        analyses = layouts(folder)
    publish(
        "speed.md",
        "storage",
        table(["`analyze_files`", "Awkward", "Convenient", "Ratio"], analyses),
        table(["A folder", "`enhance_file`", "The same arrays", "Ratio"], folders),
        hardware(),
    )


if __name__ == "__main__":
    main()
