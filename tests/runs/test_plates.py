"""Folders of micrographs: their channels, and the recipes that they share."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import dark_photo, micrograph

from lowlight_ext import Recipe, analyze, analyze_files, enhance, enhance_file, read_record
from lowlight_ext.formats.document import Series
from lowlight_ext.runs.channels import channel_of

SHAPE = (48, 64)


def write_plate(folder, names=("{}_s1_w1.tif", "{}_s1_w2.tif"), **options):
    """A bright channel and a dim one, which the treatment halves."""
    folder.mkdir()
    images = {}
    for seed, (well, share) in enumerate([("A01", 1), ("B01", 0.5)]):
        for name, photons in zip(names, (6000, 80 * share), strict=True):
            images[name.format(well)] = micrograph(SHAPE, photons, seed)
    for name, image in images.items():
        tifffile.imwrite(folder / name, image, **options)
    return list(images.values())


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ("exp_w1DAPI_s1_t3.TIF", "exp_w1DAPI_s2_t4.TIF", "exp_w2FITC_s1_t3.TIF"),
        (
            "P_A01_s1_w15E734A57-2DD5-4DA6.tif",
            "P_B01_s2_w1C0FFEE00-2DD5-4DA6.tif",
            "P_A01_s1_w1_thumb5E734A57-2DD5-4DA6.tif",
        ),
        (
            "r01c01f01p01-ch1sk1fk1fl1.tiff",
            "r02c03f04p01-ch1sk2fk1fl1.tiff",
            "r01c01f01p01-ch2sk1fk1fl1.tiff",
        ),
        ("Series1_z00_ch00.tif", "Series2_z01_ch00.tif", "Series1_z00_ch01.tif"),
        (
            "P_A01_T0001F001L01A01Z01C01.tif",
            "P_C02_T0001F002L01A01Z02C01.tif",
            "P_A01_T0001F001L01A02Z01C02.tif",
        ),
        ("MFG_A01f00d0.TIF", "MFG_D01f11d0.TIF", "MFG_A01f00d1.TIF"),
        (
            "A - 01(fld 1 wv Blue - FITC z 01).tif",
            "B - 02(fld 2 wv Blue - FITC z 02).tif",
            "A - 01(fld 1 wv UV - DAPI z 01).tif",
        ),
        ("HM_XY01_CH1.tif", "HM_XY02_CH1.tif", "HM_XY01_CH2.tif"),
        ("C1-GFP-actin.tif", "MAX_C1-control.tif", "C2-GFP-actin.tif"),
        ("GFP-tubulin_dapi.ome.tif", "control DAPI 2.tif", "GFP-tubulin_cy5.tif"),
        ("dedication_w12.tif", "march1_chart.tif", "control_dic.tif"),
    ],
)
def test_the_names_that_instruments_write(first, same, other):
    plane = Series(np.zeros((2, 2)), "YX")
    first, same, other = (channel_of(Path(name), plane, None) for name in (first, same, other))
    assert first == same != other


@pytest.mark.parametrize(
    ("stated", "channel"), [("Cy3", "Cy3"), ("Default", "w1"), ("Channel 1", "w1")]
)
def test_metadata_names_the_channel_unless_it_is_a_placeholder(stated, channel):
    plane = Series(np.zeros((2, 2)), "YX", channel_names=(stated,))
    assert channel_of(Path("A01_w1.tif"), plane, None) == channel


def test_a_plate_gets_a_range_for_each_channel(tmp_path):
    images = write_plate(tmp_path / "in")
    analyze_files(tmp_path / "in").save(tmp_path / "recipe.json")
    recipe = Recipe.load(tmp_path / "recipe.json")
    assert recipe.channel_names == ("w1", "w2")
    outputs = enhance_file(tmp_path / "in", tmp_path / "out", recipe=recipe)
    dim = analyze(images[1::2])
    for output, image in zip(outputs[1::2], images[1::2], strict=True):
        assert np.array_equal(tifffile.imread(output), enhance(image, recipe=dim))
        assert read_record(output)["channel_names"] == ["w2"]

    tifffile.imwrite(tmp_path / "A01_w3.tif", images[0])
    with pytest.raises(ValueError, match=r"A01_w3.tif: its channel is 'w3'.* 'w1', 'w2'"):
        enhance_file(tmp_path / "A01_w3.tif", tmp_path / "b.tif", recipe=recipe)


def test_an_array_takes_the_range_of_the_channel_that_is_named(tmp_path):
    images = write_plate(tmp_path / "in")
    recipe = analyze_files(tmp_path / "in")
    with pytest.raises(ValueError, match=r"'w1', 'w2'.*recipe\.for_channel\('w1'\)"):
        enhance(images[1], recipe=recipe)
    with pytest.raises(ValueError, match="for 'w1', 'w2', and not for 'w3'"):
        recipe.for_channel("w3")
    expected = enhance(images[1], recipe=analyze(images[1::2]))
    assert np.array_equal(enhance(images[1], recipe=recipe.for_channel("w2")), expected)


@pytest.mark.parametrize("given", [False, True])
def test_a_recipe_follows_channels_that_change_places(tmp_path, given):
    stack = np.stack([micrograph(SHAPE, 6000), micrograph(SHAPE)])
    for name, step in (("a.ome.tif", 1), ("b.ome.tif", -1)):
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"][::step]}}
        tifffile.imwrite(tmp_path / name, stack[::step], metadata=metadata)
    recipe = analyze_files(tmp_path) if given else None
    first, second = enhance_file(tmp_path, tmp_path / "out", recipe=recipe)
    assert np.array_equal(tifffile.imread(first), tifffile.imread(second)[::-1])
    assert read_record(first)["ranges"][1][1] < 300


def test_hyperstacks_share_a_recipe_though_their_captions_differ(tmp_path):
    for name, photons in (("control", 200), ("treated", 100)):
        metadata = {"axes": "CYX", "Labels": [f"c:{number}/2 - {name}" for number in (1, 2)]}
        stack = micrograph((2, *SHAPE), photons)
        tifffile.imwrite(tmp_path / f"{name}.tif", stack, imagej=True, metadata=metadata)
    control, treated = map(read_record, enhance_file(tmp_path, tmp_path / "out"))
    assert control["ranges"] == treated["ranges"]


def test_channels_that_nothing_names_are_noticed_and_a_pattern_parts_them(tmp_path):
    write_plate(tmp_path / "in", ("{}_nuclei.tif", "{}_spots.tif"))
    with pytest.warns(
        UserWarning, match=r"nearly black: \S*A01_spots.tif, \S*B01_spots.tif.*--channel-pattern"
    ):
        analyze_files(tmp_path / "in")
    recipe = analyze_files(tmp_path / "in", channel_pattern=r"_(\w+)\.")
    assert recipe.channel_names == ("nuclei", "spots")
    assert recipe.ranges[1][1] < 300


def test_without_a_recipe_the_treated_well_stays_the_dimmer(tmp_path):
    write_plate(tmp_path / "in")
    outputs = enhance_file(tmp_path / "in", tmp_path / "out")
    control, treated = (np.percentile(tifffile.imread(each), 99) for each in outputs[1::2])
    assert 0.9 * control > treated > 0.2 * 65535

    saved = Recipe.load(tmp_path / "out/lowlight-recipe.json")
    again = enhance_file(tmp_path / "in", tmp_path / "again", recipe=saved)
    assert np.array_equal(*([tifffile.imread(each) for each in run] for run in (outputs, again)))


def test_each_adjusts_every_file_on_its_own(tmp_path):
    images = write_plate(tmp_path / "in")
    outputs = enhance_file(tmp_path / "in", tmp_path / "out", each=True)
    assert np.array_equal(list(map(tifffile.imread, outputs)), list(map(enhance, images)))
    assert not list((tmp_path / "out").glob("*.json"))


def test_photos_and_other_kinds_share_nothing(tmp_path):
    images = {"a.png": dark_photo(), "b.png": dark_photo() * 3, "c.png": micrograph(SHAPE)}
    images |= {"d.png": micrograph((32, 32), 600), "e.png": micrograph(SHAPE, 20).astype("u1")}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    for output in enhance_file(tmp_path, tmp_path / "out"):
        assert np.array_equal(Image.open(output), enhance(images[output.name]))
    assert not list((tmp_path / "out").glob("*.json"))


def test_resuming_reuses_the_recipe_though_the_plate_has_grown(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    write_plate(source)
    before = read_record(enhance_file(source, target)[1])["ranges"]
    tifffile.imwrite(source / "C01_s1_w2.tif", micrograph(SHAPE, 10))
    tifffile.imwrite(source / "C01_s1_w3.tif", micrograph(SHAPE, 300))
    added, new_channel = enhance_file(source, target, resume=True)
    assert read_record(added)["ranges"] == before != read_record(new_channel)["ranges"]
    assert Recipe.load(target / "lowlight-recipe.json").channel_names == ("w1", "w2", "w3")
    assert enhance_file(source, target, resume=True) == []


def test_a_second_plate_in_one_output_folder_leaves_the_first_its_recipe(tmp_path):
    write_plate(tmp_path / "first")
    write_plate(tmp_path / "second", ("{}_x_w2.tif", "{}_x_w1.tif"), software="other")
    for plate in ("first", "second"):
        enhance_file(tmp_path / plate, tmp_path / "out")
    for plate in ("first", "second"):
        assert enhance_file(tmp_path / plate, tmp_path / "out", resume=True) == []


def test_overwriting_a_plate_replaces_its_recipe(tmp_path):
    write_plate(tmp_path / "in")
    for strength in (1, 0):
        enhance_file(tmp_path / "in", tmp_path / "out", strength=strength, overwrite=True)
    (saved,) = (tmp_path / "out").glob("*.json")
    assert Recipe.load(saved).options.strength == 0


def test_a_damaged_file_is_left_out_of_the_shared_recipe(tmp_path):
    images = write_plate(tmp_path / "in", compression="zlib")
    damaged = tmp_path / "in/A01_s1_w2.tif"
    damaged.write_bytes(damaged.read_bytes()[:-500] + bytes(500))
    with pytest.raises(ValueError, match=r"1 of 4 files failed:\ncannot read .*A01_s1_w2"):
        enhance_file(tmp_path / "in", tmp_path / "out")
    assert np.array_equal(tifffile.imread(tmp_path / "out/B01_s1_w2.tif"), enhance(images[3]))
