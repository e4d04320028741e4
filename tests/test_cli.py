import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import MODELS, dark_photo, micrograph, psnr, well_lit
from skimage.data import coffee

from lowlight_ext import Recipe, enhance
from lowlight_ext.cli import main
from lowlight_ext.networks.store import weights_path


@pytest.fixture(autouse=True)
def _in_a_folder_with_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("cells.tif", micrograph())
    for folder, image in (("low", dark_photo()), ("high", well_lit())):
        (tmp_path / folder).mkdir()
        for name in ("a.png", "=1+1.png"):
            Image.fromarray(image).save(tmp_path / folder / name)


def run(command):
    return main(command.split())


def test_help_and_imports_load_nothing_heavy():
    script = """
import contextlib, sys, lowlight_ext.cli, napari_lowlight
with contextlib.suppress(SystemExit):
    lowlight_ext.cli.main(["--help"])
sys.exit(" ".join({"torch", "numpy", "napari", "qtpy"} & set(sys.modules)) or 0)
"""
    assert b"enhance" in subprocess.check_output([sys.executable, "-c", script])


def test_demo_writes_a_new_picture_each_time():
    assert (run("demo"), run("demo")) == (0, 0)
    before, after = np.hsplit(np.array(Image.open("lowlight-demo-2.png")), 2)
    assert after.mean() > 2 * before.mean()


def test_info_names_every_model(capsys):
    assert run("info") == 0
    assert {*MODELS, "CUDA", "instruction"} <= set(capsys.readouterr().out.split())


def test_options_reach_enhance():
    options = "--strength 2 --no-denoise --in-range 90 200 --dtype uint8 --tile-size 64"
    assert run(f"enhance cells.tif -o out.tif {options} --device cpu --channel-axis none") == 0
    expected = enhance(micrograph(), strength=2, denoise=False, in_range=(90, 200), dtype="uint8")
    assert np.array_equal(tifffile.imread("out.tif"), expected)


def test_analyze_then_enhance(capsys):
    tifffile.imwrite("dim.tif", micrograph(photons=20))
    assert run("enhance cells.tif dim.tif -o own") == 0
    assert f"share a recipe: own{os.sep}lowlight-recipe.json" in capsys.readouterr().out
    assert run("analyze cells.tif dim.tif -o recipe.json --strength 0.5") == 0
    assert run("enhance cells.tif dim.tif -o shared --recipe recipe.json") == 0
    assert not capsys.readouterr().err
    expected = enhance(micrograph(photons=20), recipe=Recipe.load("recipe.json"))
    assert np.array_equal(tifffile.imread("shared/dim.tif"), expected)


def test_a_recipe_names_its_weights_from_where_it_lies(tmp_path):
    (tmp_path / "mine.safetensors").write_bytes(weights_path("polynet").read_bytes())
    assert run("analyze low -o kept/r.json --model mine.safetensors") == 0
    stored = json.loads((tmp_path / "kept/r.json").read_text())
    assert stored["options"]["model"] == "../mine.safetensors"
    assert run("enhance low -o out --recipe kept/r.json") == 0


def test_analyze_prints_the_channels_and_names_outliers(tmp_path, capsys):
    (tmp_path / "plate").mkdir()
    for well, photons in zip("ABCD", (60, 70, 50, 600), strict=True):
        tifffile.imwrite(f"plate/{well}01_w1.tif", micrograph(photons=photons))
    tifffile.imwrite("plate/A01_w2.tif", micrograph())
    assert run("analyze plate -o recipe.json") == 0
    lines, recipe = capsys.readouterr().out.splitlines(), Recipe.load("recipe.json")
    for line, name, count, limits in zip(
        lines[2:], ("w1", "w2"), "41", recipe.ranges, strict=False
    ):
        assert line.split() == [name, count, *(f"{limit:.6g}" for limit in limits)]
    assert lines[4].endswith(f"their channel: plate{os.sep}D01_w1.tif")


def test_enhance_names_its_model_and_what_it_left_unchanged(capsys):
    assert run("enhance cells.tif low/a.png -o out") == 0
    assert "1 with the fluorescence model, 1 with the photo model" in capsys.readouterr().out
    Image.fromarray(coffee()).save("lit.png")
    assert run("enhance lit.png -o same.png --no-denoise") == 0
    assert np.array_equal(Image.open("same.png"), coffee())
    assert "Left unchanged" in capsys.readouterr().out


def test_info_shows_how_files_will_be_read(capsys):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP\u202e"]}, "PhysicalSizeX": 0.25}
    xml = tifffile.OmeXml()
    xml.addimage("uint16", (2, 8, 9), (2, 1, 1, 8, 9, 1), **metadata)
    options = {"description": xml.tostring().encode(), "metadata": None}
    tifffile.imwrite("a.tif", micrograph((2, 8, 9)), **options)
    tifffile.imwrite("b.tif", micrograph((2, 8, 9)))
    assert run("info a.tif low/a.png b.tif missing.tif") == 1
    out, error = (" ".join(text.split()) for text in capsys.readouterr())
    assert "CYX 2×8×9 uint16 DAPI, GFP\\u202e X 0.25 µm fluorescence" in out
    assert "YXS 96×128×3 uint8 RGB photo" in out
    assert "pass --axes" in out
    assert "missing.tif does not exist" in error


def test_evaluate_writes_a_table_csv_and_json(tmp_path, capsys):
    assert run("evaluate --low low --high high --model selfennet --csv s.csv --json s.json") == 0
    expected = psnr(enhance(dark_photo(), model="selfennet"), well_lit(), 255)
    assert f"{expected:.3f}" in capsys.readouterr().out
    assert json.loads((tmp_path / "s.json").read_text())["mean"]["psnr"] == pytest.approx(expected)
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == ["'=1+1.png", "a.png"]
    assert float(rows[1]["psnr"]) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["photo", "selfennet"])
def test_12_bit_pairs_score_as_their_8_bit_twins(tmp_path, model):
    scores = []
    for factor, dtype in ((1, np.uint8), (4095 / 255, np.uint16)):
        for folder, image in (("dark", dark_photo()), ("lit", well_lit())):
            (tmp_path / folder).mkdir(exist_ok=True)
            tifffile.imwrite(f"{folder}/a.tif", (image * factor).round().astype(dtype))
        assert run(f"evaluate --low dark --high lit --model {model} --json s --overwrite") == 0
        scores.append(json.loads((tmp_path / "s").read_text())["mean"]["psnr"])
    assert scores[1] == pytest.approx(scores[0], abs=0.3)


def test_trained_weights_work_at_once():
    assert run("train polynet --low low --high high -o w --steps 2 --branches 2 --degree 2") == 0
    assert run("enhance low/a.png -o out.png --model w") == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("enhance missing.png -o out.png", "missing.png does not exist"),
        ("enhance cells.tif -o out.tif --model best", "unknown model 'best'"),
        ("enhance cells.tif -o out.tif --model cells.tif", "not a usable weights file"),
        ("enhance cells.tif -o out.tif --recipe cells.tif", "not a usable recipe"),
        ("enhance cells.tif -o out.tif --recipe none.json", "error: none.json: No such file"),
        ("enhance low high -o out", "or pass a folder that holds both"),
        ("enhance cells.tif -o out.tif --in-range 9 1", "black below white"),
        ("enhance cells.tif -o out.tif --axes CYX", "--axes CYX does not fit"),
        ("enhance cells.tif -o cells.tif --overwrite", "would change the input"),
        ("analyze cells.tif -o cells.tif --overwrite", "is an input"),
        ("analyze cells.tif low -o r.json", "same channels"),
        ("analyze cells.tif -o r.json --channel-pattern _(w.)", "cells.tif: channel_pattern"),
        ("enhance cells.tif -o out.tif --channel-pattern w.", "with a group"),
        ("demo -o cells.tif", "--overwrite"),
        ("demo -o out.xyz", "xyz"),
        ("evaluate --low low --high .", "no partner"),
        ("evaluate --low low --csv low/a.png --overwrite", "is an input"),
        ("evaluate --low low --niqe cells.tif", "not a NIQE model"),
        ("train photo --low low -o w", "needs `high`"),
        ("train polynet --low low --high high -o low/a.png --overwrite", "is an input"),
    ],
)
def test_an_error_is_one_message_and_changes_nothing(tmp_path, capsys, command, cause):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    assert run(command) == 1
    error = capsys.readouterr().err
    assert error.startswith("lowlight: error: ")
    assert cause in error
    assert contents() == before


@pytest.mark.parametrize("command", ["enhance -o out", "info"])
def test_a_source_that_is_missing_or_empty_stops_no_other(tmp_path, capsys, command):
    (tmp_path / "empty").mkdir()
    (tmp_path / "low/a.psd").touch()
    assert run(f"{command} missing.tif empty low") == 1
    out, error = capsys.readouterr()
    assert "a.png" in out
    assert "2 of 4 files failed:\nempty holds no images" in error
    assert "missing.tif does not exist" in error
    assert "a format that cannot be read" in error
    assert (tmp_path / "out/a.png").exists() == (command != "info")


@pytest.mark.skipif(sys.platform == "win32", reason="no name there holds a control character")
@pytest.mark.parametrize("command", ["enhance low -o out", "info low", "analyze low -o r.json"])
def test_bad_files_are_each_reported_in_a_printable_line(tmp_path, capsys, command):
    (tmp_path / "low/b\x1b[2J\n.png").touch()
    (tmp_path / "low/link.png").symlink_to("gone")
    assert run(command) == 1
    assert capsys.readouterr().err.splitlines()[1:] == [
        "cannot read low/b\\x1b[2J\\n.png: it is empty (0 bytes)",
        "cannot read low/link.png: No such file or directory",
    ]


def test_tiny_images_that_reach_white_are_not_called_black(tmp_path, capsys):
    for name in "ab":
        tifffile.imwrite(f"{name}.tif", np.array([[0, 255], [255, 128]], np.uint8))
    assert run("enhance a.tif b.tif -o out") == 0
    assert "black" not in capsys.readouterr().err
