"""Exported models in ONNX Runtime. `make export-check` tries them without torch or this package."""

import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scenes import micrograph, psnr, well_lit
from skimage import data

from lowlight_ext import enhance, export, samples
from lowlight_ext.cli import main
from lowlight_ext.networks import load_network
from lowlight_ext.networks.store import serialise


def runner(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    return lambda image: session.run(["enhanced"], {"image": image[None].astype("f4")})[0][0]


def photos():
    framed = np.pad(samples.dim_photo()[100:201], ((9, 9), (0, 0), (0, 0)))
    grey = np.dstack([data.camera()[:131, 200:297] // 5] * 3)
    dark = samples.dim_photo()
    for each in (dark[:333, :251], dark[:17, :40], dark[:1, :1], framed, grey, well_lit(64, 64)):
        yield (each / 255).astype("f4").transpose(2, 0, 1)
    yield np.zeros((3, 33, 35), "f4")


@pytest.mark.parametrize("model", ["photo", "polynet"])
def test_a_model_for_photos_analyses_any_size(tmp_path, model):
    content = export(model, tmp_path / "a.onnx").read_bytes()
    assert str(Path(__file__).parents[1]).encode() not in content
    run = runner(content)
    for image in photos():
        assert psnr(run(image), enhance(image, model=model, axes="SYX"), 1) > 60, image.shape


def test_a_user_s_weights_and_options_by_the_command(tmp_path):
    network = load_network("selfennet")
    with torch.no_grad():
        next(network.parameters()).mul_(1.2)
    (weights := tmp_path / "mine.safetensors").write_bytes(serialise(network, {}))
    assert main(["export", str(weights), "-o", str(tmp_path / "a.onnx"), "--strength", "0.7"]) == 0
    run = runner((tmp_path / "a.onnx").read_bytes())
    for image in photos():
        assert psnr(run(image), enhance(image, model=weights, axes="SYX", strength=0.7), 1) > 60


def test_the_package_for_micrographs(tmp_path):
    with zipfile.ZipFile(export("fluorescence", tmp_path / "a.zip")) as package:
        described = json.loads(package.read("rdf.yaml"))
        files = [described[side][0]["test_tensor"] for side in ("inputs", "outputs")]
        contents = []
        for each in (*files, described["weights"]["onnx"]):
            contents.append(package.read(each["source"]))
            assert hashlib.sha256(contents[-1]).hexdigest() == each["sha256"]
    run, (given, wanted) = runner(contents[2]), (np.load(io.BytesIO(x))[0] for x in contents[:2])
    assert psnr(run(given), wanted, 1) > 60
    hot, sparse = micrograph((131, 97)), np.random.default_rng(0).poisson(0.2, (75, 64))
    hot[40, 50] = 4000
    small = [micrograph(shape) for shape in ((17, 40), (8, 9), (5, 7), (3, 50))]
    small += np.full((1, 1), 7), np.full((40, 41), 100)
    for image in (hot, sparse, data.page(), data.cell()[:333, :251] / 255, *small):
        assert psnr(run(image[None])[0], enhance(image.astype("f4"), dtype="f4"), 1) > 45, (
            image.shape
        )


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    (output := tmp_path / "a.onnx").write_text("mine")
    with pytest.raises(FileExistsError):
        export("photo", output)
    assert main(["export", "photo", "-o", str(output)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert output.read_text() == "mine"


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("photo", "a.pt", "must end in .onnx"),
        ("photo", "a.zip", "is for fluorescence"),
        ("auto", "a.onnx", "pass one of"),
        ("photo-c229c4e0181a", "a.onnx", "earlier architecture"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, model, name, message):
    with pytest.raises(ValueError, match=message):
        export(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ValueError, match=r"\[export\]"):
        export("photo", tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
