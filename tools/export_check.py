"""Exports every model, and tries them in an environment that has neither torch nor this package."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from lowlight_ext import enhance, export, metrics, samples
from lowlight_ext.catalogue import MODELS

SIZES = (383, 377), (97, 131), (17, 40), (5, 7), (3, 50)
RUN = """
import importlib.util, sys, numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ("torch", "lowlight_ext")))
image = numpy.load("in.npy")[None]
numpy.save("out.npy", onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": image})[0][0])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of its python and its bioimageio")
    programs = parser.parse_args().programs.absolute()
    plane, photo = samples.dim_micrograph()[5:6], samples.dim_photo().transpose(2, 0, 1) / 255
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in MODELS:
            whole, axes = (plane, "CYX") if model == "fluorescence" else (photo, "SYX")
            file = export(model, folder / f"{model}.onnx")
            for height, width in SIZES:
                np.save(folder / "in.npy", image := whole[:, -height:, -width:].astype(np.float32))
                subprocess.run([programs / "python", "-Ic", RUN, file], cwd=folder, check=True)
                wanted = enhance(image, model=model, axes=axes)
                agreement = metrics.psnr(
                    *(x.reshape(-1, width) for x in (np.load(folder / "out.npy"), wanted))
                )
                print(f"{model} at {width}×{height}: {agreement:.0f} dB", flush=True)
                if not agreement >= 45:
                    raise SystemExit("that is too little")
        package = export("fluorescence", folder / "package.zip")
        subprocess.run([programs / "bioimageio", "test", package], cwd=folder, check=True)


if __name__ == "__main__":
    main()
