"""Files as other programs wrote them. Outputs are read back without our own readers."""

import json
from xml.etree import ElementTree as ET

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from files import valid_ome
from ome_zarr_models.v05.image import ImageAttrs
from PIL import Image, ImageOps
from scenes import NEUTRAL, psnr

from lowlight_ext import Recipe, enhance, enhance_file, read_record


@pytest.fixture
def convert(data, tmp_path):
    def run(name, output=None, **options):
        source = data / "formats" / name
        return source, enhance_file(source, tmp_path / (output or name), **options)[0]

    return run


def shown(path, mode):
    with Image.open(path) as picture:
        return np.array(ImageOps.exif_transpose(picture).convert(mode))


def ome_pixels(path):
    return ET.fromstring(tifffile.tiffcomment(path)).findall(".//{*}Pixels")


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("png_palette_basn3p08.png", "RGB"),
        ("png_rgba8_basn6a08.png", "RGBA"),
        ("png_grey_alpha8_basn4a08.png", "LA"),
        ("tiff_lzw_palette.tif", "RGB"),
        ("tiff_miniswhite_8bit.tif", "L"),
        ("tiff_lzw.tif", "RGB"),
        ("tiff_lzw_planar.tif", "RGB"),
        ("bigtiff_rgb.tif", "RGB"),
        ("webp_alpha.webp", "RGBA"),
        ("jpeg_exif_orientation_6.jpg", "RGB"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*the recipe clips")
def test_a_file_is_read_as_it_shows(convert, name, mode):
    source, output = convert(name, "out.png", **NEUTRAL)
    assert np.array_equal(shown(output, mode), shown(source, mode))
    if mode != "LA" and "basn3p08" not in name:  # An array cannot say that, or a gamma of 1.
        expected = enhance(shown(source, mode))
        assert np.array_equal(shown(convert(name, "bright.png")[1], mode), expected)


@pytest.mark.parametrize(
    "name",
    [
        "png_rgb16_basn2c16.png",
        "png_grey16_basn0g16.png",
        "tiff_rgb16.tif",
        "tiff_packed_12bit.tif",
        "tiff_int16_zstd.tif",
    ],
)
def test_16_bits_go_in_and_come_out(convert, name):
    read = imagecodecs.imread if name.endswith(".png") else tifffile.imread
    source, result = map(read, convert(name))
    assert result.itemsize == 2
    np.testing.assert_array_equal(result, enhance(source), strict=True)


@pytest.mark.parametrize(
    "name", ["png_rgba8_basn6a08.png", "png_grey_alpha8_basn4a08.png", "webp_alpha.webp"]
)
def test_alpha_is_unchanged(convert, name):
    with pytest.warns(UserWarning, match=f"{name}: the recipe clips"):
        source, result = (shown(path, "RGBA") for path in convert(name, in_range=(0, 128)))
    assert np.array_equal(result[..., 3], source[..., 3])
    assert not np.array_equal(result, source)


def test_cmyk_becomes_rgb_without_its_profile(convert):
    source, output = convert("jpeg_cmyk.jpg", **NEUTRAL)
    with Image.open(output) as result:
        assert (result.mode, result.info.get("icc_profile")) == ("RGB", None)
    assert psnr(shown(output, "RGB"), shown(source, "RGB"), 255) > 18


@pytest.mark.parametrize("output", ["out.jpg", "out.png", "out.webp", "out.tif"])
def test_the_colour_profile_survives(convert, output):
    source, output = convert("jpeg_icc.jpg", output)
    with Image.open(source) as before, Image.open(output) as after:
        assert after.info["icc_profile"] == before.info["icc_profile"]


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_cameras_tiff_is_one_photo_like_its_thumbnail(data, tmp_path, orientation):
    source = tmp_path / "a.tif"
    source.write_bytes((data / "formats/tiff_camera_with_thumbnail.tif").read_bytes())
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["Orientation"].overwrite(orientation)
        exposure = file.pages[0].tags["ExifTag"].value["FNumber"]
    turns = {1: 0, 3: 2, 6: 3, 8: 1}[orientation]
    thumbnail = np.rot90(
        imagecodecs.tiff_decode(source.read_bytes(), 1, asrgb=True)[..., :3], turns
    )
    with Image.open(enhance_file(source, tmp_path / "b.jpg", **NEUTRAL)[0]) as result:
        assert psnr(np.array(ImageOps.exif_transpose(result).reduce(4)), thumbnail, 255) > 20
        assert result.getexif().get_ifd(0x8769)[0x829D] == exposure[0] / exposure[1]


def test_14_bit_colour_is_as_bright_as_its_twin(convert):
    source, result = map(tifffile.imread, convert("tiff_rgb14.tif", **NEUTRAL))
    assert np.abs(result - source * (65535 / 16383)).max() < 0.51


def test_a_sideways_jpeg_displays_upright(convert):
    source, output = convert("jpeg_exif_orientation_6.jpg", **NEUTRAL)
    assert psnr(shown(output, "RGB"), shown(source, "RGB"), 255) > 38


def test_a_hyperstack_keeps_its_axes_and_calibration(convert):
    source, output = convert("hyperstack_tzcyx.tif")
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(output) as after:
        assert after.series[0].axes == "TZCYX"
        assert np.array_equal(after.asarray(), enhance(before.asarray(), axes="TZCYX"))
        assert after.pages[0].resolution == pytest.approx(before.pages[0].resolution)
        for key in ("spacing", "unit", "finterval"):
            assert after.imagej_metadata[key] == before.imagej_metadata[key]


def test_every_ome_series_is_kept(convert):
    source, output = convert("ome_multiseries_pixelsize.ome.tiff", **NEUTRAL)
    valid_ome(output)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(output) as after:
        assert len(after.series) > 1
        assert np.array_equal(after.series[-1].asarray(), before.series[-1].asarray())
        assert [(s.shape, s.axes) for s in after.series] == [
            (s.shape, s.axes) for s in before.series
        ]
    for old, new in zip(ome_pixels(source), ome_pixels(output), strict=True):
        assert {item for item in old.items() if "Size" in item[0]} <= set(new.items())


def test_ome_zarr_keeps_its_scales_and_labels(convert):
    source, output = convert("idr0062_v05.ome.zarr")
    before, after = (zarr.open_group(path, mode="r") for path in (source, output))
    ImageAttrs.model_validate(after.attrs["ome"])
    (multiscale,) = after.attrs["ome"]["multiscales"]
    assert [multiscale] == before.attrs["ome"]["multiscales"]
    finest = multiscale["datasets"][0]["path"]
    assert np.array_equal(after[finest], enhance(before[finest][:], axes="CZYX"))
    labels = [path for path in (source / "labels").rglob("*") if path.is_file()]
    assert labels
    for path in labels:
        assert (output / path.relative_to(source)).read_bytes() == path.read_bytes()
    assert json.loads((output / "zarr.json").read_text())["attributes"]["lowlight-ext"]


@pytest.mark.filterwarnings("ignore:.*the recipe clips")
def test_scientific_files_equal_their_arrays_under_the_record(data, tmp_path):
    outputs = enhance_file(data / "scientific", tmp_path, each=True)
    assert len(outputs) == len(list((data / "scientific").iterdir()))
    for output in outputs:
        with (
            tifffile.TiffFile(data / "scientific" / output.name) as before,
            tifffile.TiffFile(output) as after,
        ):
            assert after.series[0].axes == before.series[0].axes
            assert after.pages[0].resolution == pytest.approx(before.pages[0].resolution)
            expected = enhance(before.asarray(), recipe=Recipe.from_record(read_record(output)))
            np.testing.assert_array_equal(after.asarray(), expected, strict=True)
