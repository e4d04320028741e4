"""Files larger than the memory they may use, the growth of time with size, and start-up."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import zarr
from common import duration, hardware, in_turn, publish, table

from lowlight_ext import enhance, samples

SIDE = 2048
# The child reports its own peak: on Linux, rusage would include its parent's.
CHILD = r"""
import re
from lowlight_ext.cli import main
assert not main()
print(re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1])
"""


def write_stack(path: Path, planes: np.ndarray, count: int) -> None:
    shape, each = (count, SIDE, SIDE), (planes[z % len(planes)] for z in range(count))
    if path.suffix == ".tif":
        tifffile.imwrite(
            path, each, shape=shape, dtype="u2", bigtiff=True, metadata={"axes": "ZYX"}
        )
        return
    group = zarr.create_group(path)
    scale = [{"type": "scale", "scale": [1, 1, 1]}]
    multiscale = {
        "axes": [{"name": name, "type": "space"} for name in "zyx"],
        "datasets": [{"path": "0", "coordinateTransformations": scale}],
    }
    group.attrs["ome"] = {"version": "0.5", "multiscales": [multiscale]}
    array = group.create_array("0", shape=shape, dtype="u2", chunks=(1, 1024, 1024))
    for z, plane in enumerate(each):
        array[z] = plane


def stream(path: Path, planes: np.ndarray, count: int) -> list[str]:
    write_stack(path, planes, count)
    output = path.with_stem("result")
    command = [sys.executable, "-c", CHILD, "enhance", path, "-o", output, "--device", "cpu"]
    sample = partial(enhance, np.concatenate([planes] * 3), device="cpu")
    before, started = in_turn({"": sample}, 1)[""], time.perf_counter()
    peak = int(subprocess.check_output(command).split()[-1]) / 2**20
    seconds = time.perf_counter() - started
    in_memory = (before + in_turn({"": sample}, 1)[""]) / 2 * count / (3 * len(planes))
    name = f"{count / 128:g} GiB {'BigTIFF' if path.suffix == '.tif' else 'OME-Zarr'}"
    return [name, duration(seconds), f"{in_memory / seconds:.0%}", f"{peak:.2f} GiB"]


def growth(model: str) -> str:
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 30, (*size, 3), np.uint8) for size in [(1265, 1897), (4000, 6000)]]
    enhance(images[0], model=model, device="cpu")
    calls = {str(x.shape): partial(enhance, x, model=model, device="cpu") for x in images}
    small, large = in_turn(calls, 3).values()
    return f"{large / small:.1f}× as long with `{model}`"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=float, default=4)
    count = round(parser.parse_args().gibibytes * 128)
    planes = np.tile(samples.dim_micrograph(), (1, 6, 6))[:, :SIDE, :SIDE]
    rows = []
    for name in ("stack.tif", "stack.zarr"):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(stream(Path(folder, name), planes, count))
    ratios = ", ".join(map(growth, ("photo", "fluorescence", "selfennet", "polynet")))
    ask = partial(subprocess.check_output, [Path(sys.executable).with_name("lowlight"), "--help"])
    publish(
        "speed.md",
        "streaming",
        table(["File to file", "Time", "Of the in-memory rate", "Peak memory"], rows),
        f"Against 2.4 megapixels, 24 take {ratios}. `lowlight --help` answers in "
        f"{duration(in_turn({'': ask}, 5)[''])}.",
        hardware(),
    )


if __name__ == "__main__":
    main()
