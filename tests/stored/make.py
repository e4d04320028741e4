"""Stores what users keep from a release, and the pixels that it gives.

Run it once, with that release installed: python tests/stored/make.py tests/stored/VERSION
With --recipes it leaves out weights and single files, for a release that stores those as before.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from PIL import Image

from lowlight_ext import analyze, enhance, enhance_file, train

sys.path.insert(0, str(Path(__file__).parent.parent))
from scenes import PURE_DENOISER, dark_photo, micrograph, well_lit


def inputs():
    photo, stack = dark_photo(56, 72), micrograph((5, 48, 56))
    spoilt = micrograph((56, 72)).astype(np.float32)
    spoilt[10, 20], spoilt[30:36, 40:50], spoilt[45:, :9] = 60028, np.nan, 0
    return {
        "photo": photo,
        "lit": well_lit(56, 72),
        "twelve_bits": photo * np.uint16(16) + np.uint16(3),
        "backlit": np.concatenate([well_lit(24, 72) // 4 + 180, well_lit(32, 72) // 5]),
        "grainy": np.random.default_rng(0).normal(well_lit(56, 72), 12).clip(0, 255).astype("u1"),
        "grey": photo[..., 1],
        "grey_as_rgb": photo[..., [1, 1, 1]],
        "rgba": np.dstack([photo, well_lit(56, 72)[..., 0]]),
        "stack": stack,
        "channels": np.stack([stack[0], stack[1] * 7]),
        "spoilt": spoilt,
        "counts": np.random.default_rng(0).poisson(micrograph((56, 72)) / 200).astype(np.uint8),
    }


# A name starts with that of its input.
RECIPES = {
    "photo": {},
    "photo-strong": {"strength": 1.7, "dtype": "float32"},
    "photo-noisy": {"strength": 0.6, "denoise": False},
    "photo-pure": PURE_DENOISER,
    "photo-selfennet": {"model": "selfennet"},
    "photo-polynet": {"model": "polynet", "strength": 0.8},
    "photo-tuned": {"model": "tuned.safetensors"},
    "photo-checkpoint": {"model": "photo.checkpoint"},
    "lit": {},
    "backlit": {},
    "grainy": {},
    "twelve_bits": {},
    "grey": {"model": "photo"},
    "grey_as_rgb": {},
    "rgba": {},
    "rgba-fluorescence": {"model": "fluorescence"},
    "stack": {},
    "stack-volume": {"axes": "ZYX"},
    "stack-strong": {"strength": 2.5, "denoise": False, "in_range": (95, 140)},
    "stack-checkpoint": {"model": "fluorescence.checkpoint"},
    "channels": {"channel_axis": 0, "dtype": "uint8"},
    "spoilt": {},
    "spoilt-pure": PURE_DENOISER,
    "counts-pure": PURE_DENOISER,
}
ONLY_RECIPES = "--recipes" in sys.argv
FILES = ["photo.png", "photo.jpg", "stack.tif", "stack.ome.tif", "stack.ome.zarr"]


def store_weights(images):
    def interrupt(share, _):
        if share > 0.5:
            raise KeyboardInterrupt

    pairs = {"low": [images["photo"]], "high": [images["lit"]]}
    with tempfile.TemporaryDirectory() as folder:
        tuned = train("selfennet", **pairs, init="selfennet", steps=6, output=f"{folder}/tuned")
        shutil.copy(tuned, "tuned.safetensors")
    for model, given in (("photo", pairs), ("fluorescence", {})):
        with (
            patch("lowlight_ext.training.run._SECONDS_BETWEEN_CHECKPOINTS", 0),
            contextlib.suppress(KeyboardInterrupt),
        ):
            train(model, **given, init=model, steps=8, output=model, watch=interrupt)


def store_run():
    """An output folder beside its inputs: two plates, a lone micrograph and a photo."""
    Path("run/in").mkdir(parents=True)
    for seed, name in enumerate(["A01_w1", "A01_w2", "B01_w1", "B01_w2", "a_c1", "a_c2"]):
        shape = (24, 32) if "w" in name else (24, 24)
        tifffile.imwrite(f"run/in/{name}.tif", micrograph(shape, 40 * (1 + seed), seed))
    tifffile.imwrite("run/in/alone.tif", micrograph((16, 24)))
    Image.fromarray(dark_photo(24, 32)).save("run/in/photo.png")
    enhance_file("run/in", "run/out")


def main():
    images, results = inputs(), {}
    np.savez_compressed("inputs", **images)
    if not ONLY_RECIPES:
        store_weights(images)
    for name, options in RECIPES.items():
        if ONLY_RECIPES and "." in options.get("model", ""):
            continue
        image = images[name.partition("-")[0]]
        recipe = analyze(image, **options)
        recipe.save(f"{name}.json")
        # A user's recipe names the folder that its weights were in.
        text = Path(f"{name}.json").read_text().replace(str(Path.cwd()), "/moved")
        Path(f"{name}.json").write_text(text)
        results[name] = enhance(image, recipe=recipe)
    np.savez_compressed("results", **results)
    store_run()
    if ONLY_RECIPES:
        return
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(images["photo"]).save(f"{folder}/photo.tif")
        tifffile.imwrite(f"{folder}/stack.tif", images["stack"], metadata={"axes": "ZYX"})
        for name in FILES:
            enhance_file(f"{folder}/{name.partition('.')[0]}.tif", name)


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        main()
