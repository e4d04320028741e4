import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import MODELS, dark_photo, image_for, micrograph

from lowlight_ext import Recipe, analyze, enhance
from lowlight_ext.networks.store import weights_path

TUNED = Path(__file__).parents[1] / "stored/0.1.0/tuned.safetensors"


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_recipe_repeats_the_result(model, tmp_path):
    image, options = image_for(model), {"model": model, "strength": 1.3, "dtype": "uint8"}
    recipe = analyze(image, **options)
    recipe.save(tmp_path / "r.json")
    assert Recipe.load(tmp_path / "r.json") == recipe
    assert Recipe.from_record(recipe.record()) == recipe
    assert np.array_equal(enhance(image, recipe=recipe), enhance(image, **options))
    assert recipe.model_hash[:12] in recipe.methods()


def test_one_recipe_keeps_the_difference_between_images():
    control, treated = micrograph(photons=200), micrograph((60, 70), photons=50)
    recipe = analyze([control, treated])
    assert recipe.ranges[0][1] == pytest.approx(analyze(control).ranges[0][1], rel=0.02)
    assert enhance(treated, recipe=recipe).max() < 0.7 * enhance(control, recipe=recipe).max()


def test_a_recipe_remembers_the_channel_axis_from_the_end():
    image = np.stack([micrograph(), micrograph(seed=1) * 5])
    recipe = analyze(image, channel_axis=0)
    assert np.array_equal(
        enhance(np.stack([image] * 2), recipe=recipe)[1], enhance(image, recipe=recipe)
    )


@pytest.mark.parametrize(
    "option",
    [
        {"strength": 1.0},
        {"denoise": True},
        {"model": "photo"},
        {"in_range": (0, 9)},
        {"dtype": float},
    ],
)
def test_conflicting_options_raise_even_at_their_defaults(option):
    recipe = analyze(micrograph(), strength=2, denoise=False, dtype="uint8")
    enhance(micrograph(), recipe=recipe, strength=2, model="fluorescence", in_range="auto")
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.* conflicts with the recipe"):
        enhance(micrograph(), recipe=recipe, **option)


def test_a_recipe_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="recipe is for 1 channel"):
        enhance(dark_photo(), recipe=analyze(micrograph()))
    with pytest.raises(ValueError, match="recipe is for uint8"):
        enhance(dark_photo() / 255, recipe=analyze(dark_photo()))
    with pytest.raises(ValueError, match="same channels"):
        analyze([micrograph(), dark_photo()])
    with pytest.raises(ValueError, match="empty list"):
        analyze([])


@pytest.mark.parametrize("change", [lambda image: image * 2, lambda image: image - 50])
def test_clipping_warns(change):
    with pytest.warns(UserWarning, match="the recipe clips") as caught:
        enhance(change(micrograph()), recipe=analyze(micrograph()))
    assert caught[0].filename == __file__


def test_shipped_weights_are_found_by_their_hash(tmp_path):
    copy = shutil.copy(weights_path("selfennet"), tmp_path / "copy")
    recipe = analyze(dark_photo(), model=copy)
    copy.unlink()
    expected = enhance(dark_photo(), model="selfennet")
    assert np.array_equal(enhance(dark_photo(), recipe=recipe), expected)
    by_hash = f"selfennet-{recipe.model_hash[:12]}"
    assert np.array_equal(enhance(dark_photo(), model=by_hash), expected)


def test_a_recipe_holds_to_its_weights_wherever_they_move(tmp_path):
    weights = shutil.copy(TUNED, tmp_path / "mine")
    recipe = analyze(dark_photo(), model=weights)
    assert str(tmp_path) not in json.dumps(recipe.record())
    expected = enhance(dark_photo(), recipe=recipe)
    moved = weights.rename(tmp_path / "moved")
    with pytest.raises(ValueError, match=f"{recipe.model_hash[:12]}.*does not exist.*as model"):
        enhance(dark_photo(), recipe=recipe)
    shutil.copy(weights_path("polynet"), weights)
    with pytest.raises(ValueError, match=f"{recipe.model_hash[:12]}.*other weights.*as model"):
        enhance(dark_photo(), recipe=recipe)
    assert np.array_equal(enhance(dark_photo(), recipe=recipe, model=moved), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "newer"),
        ({"ranges": [[3, 1]]}, "black below white"),
        ({"curves": [{"exponent": -1, "toe": 0.1}], "format_version": 1}, "exponent"),
        ({"curves": []}, "same channels"),
        ({"options": None}, "options cannot be null"),
        ({"options": {"strength": "1"}}, "strength must be a number"),
        ({"curves": [{"exponent": "1", "toe": 0.1}], "format_version": 1}, "exponent must be a n"),
        ({"ranges": [["0", 1]]}, "ranges cannot be"),
        *[
            ({name: value}, f"{name} cannot be")
            for name in analyze(micrograph()).record()
            for value in ["much" if name in ("removed", "put_back") else None, [None]]
        ],
    ],
)
def test_a_spoilt_recipe_file_is_named(tmp_path, change, cause):
    (tmp_path / "r.json").write_text(json.dumps(analyze(micrograph()).record() | change))
    with pytest.raises(ValueError, match=f"r.json.*{cause}"):
        Recipe.load(tmp_path / "r.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_that_an_editor_has_saved_again(tmp_path, encoding):
    recipe = analyze(micrograph())
    (tmp_path / "r.json").write_text(json.dumps(recipe.record()), encoding)
    assert Recipe.load(tmp_path / "r.json") == recipe


@pytest.mark.parametrize("name", ["mine.safetensors", "selfennet", "../mine.safetensors"])
def test_a_recipe_and_its_weights_move_together(tmp_path, name):
    (folder := tmp_path / "before/recipes").mkdir(parents=True)
    recipe = analyze(dark_photo(), model=Path(shutil.copy(TUNED, folder / name)))
    expected = enhance(dark_photo(), recipe=recipe)
    recipe.save(folder / "r.json")
    assert tmp_path.name not in (folder / "r.json").read_text()
    folder.parent.rename(tmp_path / "after")
    moved = Recipe.load(tmp_path / "after/recipes/r.json")
    assert np.array_equal(enhance(dark_photo(), recipe=moved), expected)
