"""torch's compiler imports Triton, whose LLVM ends a napari that draws with Mesa."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from scenes import MODELS, cells, dark_photo, image_for, micrograph, well_lit
from lowlight_ext import enhance, train

for model in MODELS:
    pairs = {"low": [dark_photo()], "high": [well_lit()]}
    images = {"high": [cells()]} if model == "fluorescence" else pairs
    train(model, output=model + ".safetensors", steps=2, **images)
    enhance(image_for(model), model=model + ".safetensors")
train("fluorescence", low=[micrograph((256, 256))], output="adapted.safetensors", steps=2)
assert not {"torch._dynamo", "triton"} & sys.modules.keys()
"""


def test_training_adapting_and_enhancing_load_no_compiler(tmp_path):
    command = [sys.executable, "-c", SCRIPT, Path(__file__).parents[1]]
    subprocess.run(command, cwd=tmp_path, check=True)
