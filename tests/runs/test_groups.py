"""Which files belong together, and the model that they get."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import camera, dark_photo, discs, stains, through_jpeg

from lowlight_ext import analyze_files, enhance, enhance_file, read_record
from lowlight_ext.cli import main
from lowlight_ext.options import Options
from lowlight_ext.runs import inventory
from lowlight_ext.runs.channels import channels_among
from lowlight_ext.runs.groups import Kind, Traits, make_groups
from lowlight_ext.runs.settings import Settings
from lowlight_ext.workers import IN_TURN

GREY, THREE = [discs()], [discs(), discs(seed=1), 0.7 * discs()]


def as_rgb(layers, photons):
    counts = np.random.default_rng(0).poisson(np.dstack(layers) * photons + 3).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(counts, (*counts.shape[:2], 3)))


def models_of(*sources):
    plan = inventory.take(sources, Settings(Options()), False, IN_TURN)
    plan.raise_failures()
    return {group.model for group in make_groups(plan.images(), "auto")}


def brightness(path):
    return np.percentile(Image.open(path), 98)


@pytest.mark.filterwarnings("ignore:the shared range leaves 1 of 4 files nearly black")
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("layers", [GREY, THREE], ids=["grey", "three stains"])
def test_micrographs_saved_as_rgb_keep_their_order(tmp_path, layers, suffix):
    for number, photons in enumerate([150, 50, 15, 0]):
        Image.fromarray(as_rgb(layers, photons)).save(tmp_path / f"{number}{suffix}", quality=95)
    outputs = enhance_file(tmp_path, tmp_path / "out", denoise=False)
    assert (np.diff(list(map(brightness, outputs))) < -5).all()

    blank = outputs[-1].read_bytes()
    enhance_file(tmp_path / outputs[-1].name, tmp_path / "out", denoise=False, overwrite=True)
    assert outputs[-1].read_bytes() == blank


def test_the_set_decides_for_each_and_for_analyze_too(tmp_path):
    (source := tmp_path / "in").mkdir()
    for name, photons in (("blank", 0), ("control", 100)):
        Image.fromarray(as_rgb(GREY, photons)).save(source / f"{name}.png")
    assert analyze_files(source).architecture == "fluorescence"
    outputs = enhance_file(source, tmp_path / "out", each=True, denoise=False)
    assert {read_record(path)["architecture"] for path in outputs} == {"fluorescence"}


def test_grey_stains_saved_as_rgb_have_a_range_each(tmp_path):
    for name, photons in {"a_DAPI": 200, "b_DAPI": 150, "a_GFP": 30, "b_GFP": 20}.items():
        Image.fromarray(as_rgb(GREY, photons)).save(tmp_path / f"{name}.png")
    outputs = enhance_file(tmp_path, tmp_path / "out", denoise=False)
    whites = [read_record(path)["ranges"][0][1] for path in outputs]
    assert whites[0] == whites[2] > 3 * whites[1] == 3 * whites[3]


def test_a_cameras_own_grey_pictures_stay_photos(tmp_path):
    (exif := Image.Exif())[0x10F] = "Trail camera"
    for photons in (60, 90):
        Image.fromarray(as_rgb(GREY, photons)).save(tmp_path / f"{photons}.jpg", exif=exif)
    assert models_of(tmp_path) == {"photo"}


def test_an_odd_image_leaves_photos_each_on_their_own(tmp_path):
    images = {f"{n}.png": dark_photo(192, 192) * np.uint8(n) for n in (1, 2, 3)}
    images["odd.png"] = through_jpeg(stains(0, 120, 120))
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    for path in enhance_file(tmp_path, tmp_path / "out", denoise=False):
        expected = enhance(images[path.name], model="photo", denoise=False)
        assert np.array_equal(Image.open(path), expected)


def test_photos_do_not_take_the_recipe_of_rgb_micrographs_of_their_size(tmp_path):
    for number in (1, 2):
        Image.fromarray(as_rgb(THREE, 60 * number)).save(tmp_path / f"well{number}.png")
    enhance_file(tmp_path, tmp_path / "out", denoise=False)
    Image.fromarray(dark_photo(192, 192)).save(tmp_path / "bench.png")
    (photo,) = enhance_file(tmp_path / "bench.png", tmp_path / "out", denoise=False, resume=True)
    assert read_record(photo)["architecture"] == "photo"


@pytest.mark.parametrize("folder", ["night/train", "lol/val/low", "dicm"])
def test_folders_of_real_photos_stay_photos(data, folder):
    assert models_of(data / folder) == {"photo"}


def test_real_dim_stains_are_known_as_a_set(data, tmp_path):
    for red in (data / "fmd/noisy").glob("WideField_BPAE_R_*"):
        planes = [Image.open(red.with_name(red.name.replace("_R_", f"_{c}_"))) for c in "RGB"]
        Image.merge("RGB", planes).save(tmp_path / f"{red.stem[-1]}.bmp")
    assert models_of(tmp_path) == {"fluorescence"}


@pytest.mark.parametrize(
    ("pattern", "channels"),
    [
        ("{}_{}", ["C01", "C02"]),
        ("{}_{}", ["c1", "c2"]),
        ("{}_s1z03{}_ORG", ["c1", "c2"]),
        ("{}xy01{}", ["c1", "c2", "c3"]),
        ("{}_{}T001", ["C001", "C002"]),
        ("{}.lif - Series 1 - {}", ["C=0", "C=1"]),
        ("{}_Z0_{}_T0", ["C0", "C1"]),
        ("{}_{}", ["405", "488"]),
        ("{} {}nm 2", ["561", "640"]),
    ],
)
def test_names_that_tell_a_channel_beside_others(pattern, channels):
    wells = ["plate_A01_", "plate_C01_", "plate_C02_"]
    images = [("", pattern.format(well, channel)) for well in wells for channel in channels]
    assert channels_among([*images, ("", "overview")], ()) == [*channels * 3, ""]
    assert channels_among(images[:1], channels) == channels[:1]
    assert set(channels_among(images, [""])) == {""}


@pytest.mark.parametrize(
    "names",
    [
        "plate_B01_s1 plate_C01_s1 plate_C02_s1",
        "plate_C01 plate_C02 plate_C03",
        "C01_s1 C01_s2 C02_s1",
        "exp_c1 exp_c2 exp_t1 exp_t2",
        "cell_c7 cell_c8 cell_c9",
        "img_404 img_405 img_488",
        "dose_100 dose_400 dose_800",
        "a_C2C12 b_C2C12 3fc1a9 4c2e07",
    ],
)
def test_wells_controls_and_running_numbers_are_no_channels(names):
    assert set(channels_among([("", name) for name in names.split()], ())) == {""}


TRAITS = st.builds(
    Traits,
    st.builds(
        Kind,
        st.sampled_from(["uint8", "uint16"]),
        st.just((8, 8)),
        st.booleans(),
        st.sampled_from([("",), ("w1",), ("a", "b"), ("b", "a")]),
    ),
    st.sampled_from(["", "a_c1", "b_c1", "a_c2", "a_t1", "a_405", "a_488"]),
    st.sampled_from([None, -1, -0.5, 0, 0.5, 1, 2]),
)


@given(st.lists(TRAITS, max_size=12), st.randoms())
def test_each_image_is_in_one_group_whatever_their_order(traits, random):
    def grouped(pairs):
        groups = make_groups(dict(pairs), "auto")
        assert sorted(key for group in groups for key in group.members) == sorted(dict(pairs))
        return {(group.kind, group.model, frozenset(group.members)) for group in groups}

    pairs = list(enumerate(traits))
    assert grouped(pairs) == grouped(random.sample(pairs, len(pairs)))


def test_a_run_prints_its_groups(tmp_path, capsys):
    (source := tmp_path / "in").mkdir()
    for name in ("ctrl_w1", "drug_w1", "ctrl_w2", "drug_w2"):
        tifffile.imwrite(source / f"{name}.tif", camera(discs((48, 64)) * 90))
    for name in "abcde":
        Image.fromarray(dark_photo(24, 32)).save(source / f"{name}.png")
    assert main(["enhance", str(source), "-o", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        "ctrl_w1.tif, drug_w1.tif: fluorescence model, one recipe for channel w1",
        "ctrl_w2.tif, drug_w2.tif: fluorescence model, one recipe for channel w2",
        "a.png, b.png, c.png and 2 more: photo model, each on its own",
    ]


def test_files_with_another_offset_are_named(tmp_path):
    for offset in (0, 400, 1500):
        tifffile.imwrite(tmp_path / f"{offset}.tif", camera(discs() * 300 + 5) + np.uint16(offset))
    with pytest.warns(UserWarning, match=r"2 of 3 files as grey: \S*1500.tif, \S*400.tif.*offset"):
        analyze_files(tmp_path)


def test_a_bright_field_is_no_offset(tmp_path):
    for light in (2000, 3000):
        tifffile.imwrite(tmp_path / f"{light}.tif", camera(light * (1 - 0.3 * discs())))
    assert analyze_files(tmp_path).architecture == "fluorescence"
