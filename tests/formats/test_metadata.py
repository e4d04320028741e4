"""Pixels and metadata on their way between formats."""

import itertools
from xml.etree import ElementTree as ET

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scenes import NEUTRAL, dark_photo, micrograph

from lowlight_ext import analyze, enhance, enhance_file, read_record
from lowlight_ext.formats import scratch
from lowlight_ext.formats.tiff import pixels as tiff_pixels

NAMES = ['DAPI <405> & "more"', "Ångström 緑</Channel>"]
STACK = micrograph((3, 2, 40, 56))


def write_ome(path, names=NAMES):
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["first", "second"]}}
    metadata |= {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite(path, STACK, ome=True, metadata=metadata, photometric="minisblack")
    root = ET.fromstring(tifffile.tiffcomment(path))
    for channel, name in zip(root.iterfind(".//{*}Channel"), names, strict=True):
        channel.set("Name", name)
    ET.register_namespace("", root.tag[1:].partition("}")[0])
    tifffile.tiffcomment(path, ET.tostring(root, "utf-8", xml_declaration=True))


def test_names_and_sizes_survive_a_round_trip_through_zarr(tmp_path):
    paths = [tmp_path / "été 顕微鏡" / name for name in ("a b.OME.TIF", "b.ZARR", "c.ome.tiff")]
    paths[0].parent.mkdir()
    write_ome(paths[0])
    for source, target in itertools.pairwise(paths):
        enhance_file(source, target, **NEUTRAL)

    ome = zarr.open_group(paths[1], mode="r").attrs["ome"]
    (multiscale,) = ome["multiscales"]
    assert [axis["name"] for axis in multiscale["axes"]] == [*"czyx"]
    assert multiscale["axes"][-1]["unit"] == "micrometer"
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 2, 0.5, 0.25]
    assert [channel["label"] for channel in ome["omero"]["channels"]] == NAMES

    pixels = ET.fromstring(tifffile.tiffcomment(paths[2])).find(".//{*}Pixels")
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "ZYX"] == [2, 0.5, 0.25]
    assert [channel.get("Name") for channel in pixels.iterfind("{*}Channel")] == NAMES
    assert np.array_equal(tifffile.imread(paths[2]), STACK.swapaxes(0, 1))


@settings(max_examples=15)
@given(st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"]) | st.sampled_from("<>&\"'")))
def test_any_channel_name_stays_text(tmp_path, name):
    write_ome(tmp_path / "in.ome.tif", [name, "other"])
    (output,) = enhance_file(tmp_path / "in.ome.tif", tmp_path / "out.tif", overwrite=True)
    assert ET.fromstring(tifffile.tiffcomment(output)).find(".//{*}Channel").get("Name") == name


def test_imagej_calibration_goes_into_ome(tmp_path):
    metadata = {"axes": "TCYX", "unit": "micron", "finterval": 1.5}
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(4, 2), metadata=metadata)
    (output,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.ome.tif")
    pixels = ET.fromstring(tifffile.tiffcomment(output)).find(".//{*}Pixels").attrib
    wanted = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeXUnit", "TimeIncrement", "SizeT")
    assert [pixels[key] for key in wanted] == ["0.25", "0.5", "µm", "1.5", "3"]


def test_an_imagej_lut_is_not_a_palette(tmp_path):
    image, lut = (micrograph() - 90).astype(np.uint8), np.zeros((3, 256), np.uint16)
    lut[1] = np.arange(256) * 256
    tifffile.imwrite(tmp_path / "a.tif", image, imagej=True, colormap=lut)
    with tifffile.TiffFile(enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")[0]) as result:
        assert np.array_equal(result.asarray(), enhance(image))
        assert np.array_equal(result.pages[0].colormap, lut)


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "lzw", "rowsperstrip": 7},
        {"compression": "zstd", "tile": (16, 32), "predictor": True},
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_how_a_tiff_is_stored_changes_nothing(tmp_path, monkeypatch, storage, streamed):
    if streamed:
        monkeypatch.setattr(tiff_pixels, "_SMALL_BYTES", 100)
        monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 100)
    options = {"metadata": {"axes": "ZCYX"}, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options, **storage)
    (output,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", tile_size=32)
    assert np.array_equal(tifffile.imread(output), enhance(STACK, axes="ZCYX", tile_size=32))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_displays_as_before(tmp_path, orientation):
    exif = Image.Exif()
    exif[274], exif[271] = orientation, "Maker"
    Image.fromarray(dark_photo()).save(tmp_path / "a.jpg", exif=exif)
    (output,) = enhance_file(tmp_path / "a.jpg", tmp_path / "b.png", **NEUTRAL)
    with Image.open(tmp_path / "a.jpg") as before, Image.open(output) as after:
        assert np.array_equal(ImageOps.exif_transpose(after), ImageOps.exif_transpose(before))
        assert after.getexif()[271] == "Maker"


@pytest.mark.parametrize("suffix", ["png", "JPG", "webp", "bmp", "tif", "ome.tif", "zarr"])
def test_every_output_carries_its_record(tmp_path, suffix):
    Image.fromarray(dark_photo()).save(tmp_path / "a.png")
    (output,) = enhance_file(tmp_path / "a.png", tmp_path / f"b.{suffix}", strength=1.5)
    assert read_record(output) == analyze(dark_photo(), strength=1.5, channel_axis=-1).record()


def test_ome_zarr_of_version_0_4_gets_a_new_pyramid(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    levels = [STACK[0], STACK[0, :, ::2, ::2]]
    for number, level in enumerate(levels):
        group.create_array(str(number), data=level, chunks=(1, 16, 16))
    axes = [{"name": "c", "type": "channel"}, {"name": "y"}, {"name": "x"}]
    datasets = [{"path": "0"}, {"path": "1"}]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    (output,) = enhance_file(tmp_path / "a.zarr", tmp_path / "b.zarr")
    result = zarr.open_group(output, mode="r", zarr_format=2)
    assert result.attrs["multiscales"] == group.attrs["multiscales"]
    assert np.array_equal(result["0"], enhance(STACK[0], channel_axis=0))
    means = result["0"][:].reshape(2, 20, 2, 28, 2).mean(axis=(2, 4))
    assert np.abs(result["1"] - means).max() <= 0.5


def test_ambiguous_axes_ask_for_the_argument_that_settles_them(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], photometric="minisblack", metadata=None)
    with pytest.raises(ValueError, match="--axes"):
        enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")
    for axes in ("CYX", "zyx"):
        (output,) = enhance_file(tmp_path / "a.tif", tmp_path / f"{axes}.tif", axes=axes)
        assert np.array_equal(tifffile.imread(output), enhance(STACK[0], axes=axes))
