"""What a release has stored opens today, and gives the pixels that it gave then."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scenes import largest_difference, psnr

from lowlight_ext import Recipe, enhance, enhance_file, read_record, train

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.npz"))
RELEASE, FORMAT_2 = RELEASES[:2]


@cache
def stored_by(release):
    return [dict(np.load(release / f"{name}.npz")) for name in ("inputs", "results")]


INPUTS, RESULTS = stored_by(RELEASE)


def assert_as_stored(name, recipe, release=RELEASE, **options):
    inputs, results = stored_by(release)
    result = enhance(inputs[name.partition("-")[0]], recipe=recipe, **options)
    stored = results[name]
    assert result.dtype == stored.dtype
    assert np.array_equal(np.isnan(result), np.isnan(stored))
    if recipe.options.preserve_range:
        white = np.ptp(recipe.ranges[0])
    else:
        white = 1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max
    assert largest_difference(np.nan_to_num(result), np.nan_to_num(stored)) <= white / 255


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in stored_by(release)[1]],
    ids=lambda value: Path(value).name,
)
def test_a_recipe_gives_its_pixels(release, name, tmp_path):
    recipe = Recipe.load(release / f"{name}.json")
    weights = release / Path(recipe.model).name
    options = {"model": weights} if weights.exists() else {}
    assert_as_stored(name, recipe, release, **options)
    recipe.save(tmp_path / "again.json")
    assert_as_stored(name, Recipe.load(tmp_path / "again.json"), release, **options)


@pytest.mark.parametrize(
    "file", ["photo.png", "photo.jpg", "stack.tif", "stack.ome.tif", "stack.ome.zarr"]
)
def test_the_record_in_a_file_gives_its_pixels(file):
    assert_as_stored(file.partition(".")[0], Recipe.from_record(read_record(RELEASE / file)))


def test_an_output_folder_resumes(tmp_path):
    """Its recipes list no outputs, and one of them has `_c1` and `_c2` as a single channel."""
    source, target = (
        Path(shutil.copytree(FORMAT_2 / "run" / n, tmp_path / n)) for n in ("in", "out")
    )
    redone = [target / "A01_w2.tif", target / "a_c1.tif"]
    before = [(tifffile.imread(path), read_record(path)["ranges"]) for path in redone]
    enhance_file([source / path.name for path in redone], target, overwrite=True)
    for path, (pixels, ranges) in zip(redone, before, strict=True):
        assert read_record(path)["ranges"] == ranges
        assert largest_difference(tifffile.imread(path), pixels) <= 65535 / 255
    assert enhance_file(source, target, resume=True) == []
    assert len(list(target.glob("*.json"))) == 2


def test_fine_tuned_weights_give_their_pixels():
    result = enhance(INPUTS["photo"], model=RELEASE / "tuned.safetensors")
    assert largest_difference(result, RESULTS["photo-tuned"]) <= 1


def assert_close_to_stored(image, weights):
    result, stored = enhance(INPUTS[image], model=weights), RESULTS[f"{image}-checkpoint"]
    assert np.corrcoef(result.ravel(), stored.ravel())[0, 1] > 0.98
    assert result.mean() == pytest.approx(stored.mean(), rel=0.15)


def test_a_checkpoint_is_a_model_and_a_start_and_resumes(tmp_path):
    model, shares = "fluorescence", []
    checkpoint = RELEASE / f"{model}.checkpoint"
    assert_close_to_stored("stack", checkpoint)
    assert_close_to_stored("stack", train(model, init=checkpoint, steps=2, output=tmp_path / "w"))

    shutil.copy(checkpoint, tmp_path)
    same_command = {"init": model, "steps": 8, "output": tmp_path / model}
    resumed = train(model, **same_command, watch=lambda share, _: shares.append(share))
    assert min(shares) > 0.5
    assert_close_to_stored("stack", resumed)


def test_a_checkpoint_of_the_earlier_photo_model_enhances_and_says_that_it_does_not_train(tmp_path):
    checkpoint = Path(shutil.copy(RELEASE / "photo.checkpoint", tmp_path))
    assert_close_to_stored("photo", checkpoint)
    pairs = {"low": [INPUTS["photo"]], "high": [INPUTS["lit"]], "steps": 8}
    for init, output in ((checkpoint, "w"), ("photo", "photo")):
        with pytest.raises(ValueError, match="no longer trains: start anew from --init photo"):
            train("photo", **pairs, init=init, output=tmp_path / output)
    assert checkpoint.read_bytes() == (RELEASE / "photo.checkpoint").read_bytes()


@pytest.mark.parametrize("name", ["photo", "backlit", "lit", "twelve_bits", "grey_as_rgb"])
def test_weights_of_the_earlier_photo_model_analyse_as_they_did(name):
    inputs, results = stored_by(RELEASE.with_name("format-3"))
    result = enhance(inputs[name], model="photo-86d545d7ad0e")
    assert psnr(result, results[name], np.iinfo(result.dtype).max) > 38


@pytest.mark.parametrize("name", ["photo", "backlit", "lit", "twelve_bits", "grey_as_rgb"])
def test_a_meter_without_filters_analyses_as_it_did(name):
    inputs, results = stored_by(RELEASE.with_name("format-3-b0414a7"))
    result = enhance(inputs[name], model="photo-443e5d53eac2")
    assert psnr(result, results[name], np.iinfo(result.dtype).max) > 50
