"""Microscope makers' formats, from real files where there are any, and from their layouts."""

import struct
import sys

import czifile
import mrcfile
import nd2
import numpy as np
import pytest
import tifffile
from files import (
    copied,
    create_czi,
    every_series,
    need_czi,
    valid_ome,
    write_czi,
    write_deltavision,
    write_fits,
    write_imaris,
    write_lif,
    write_stk,
)
from PIL import Image, ImageSequence
from scenes import NEUTRAL, micrograph, well_lit

from lowlight_ext import Recipe, enhance, enhance_file, read_record

STACK = micrograph((3, 2, 24, 40))


def raw(path, dtype, shape, offset):
    return np.fromfile(path, dtype, np.prod(shape), offset=offset).reshape(shape)


def by_pillow(path):
    with Image.open(path) as file:
        return np.stack([np.array(page) for page in ImageSequence.Iterator(file)])


def nikon(path):
    start = path.read_bytes().index(b"ImageDataSeq|0!")
    (name_length,) = struct.unpack_from("<I", path.read_bytes(), start - 12)
    return [np.moveaxis(raw(path, "<u2", (256, 256, 4), start + name_length + 8), -1, 0)]


def leica(path):
    content, names = (
        path.read_bytes(),
        [f"MemBlock_{n}".encode("utf-16-le") for n in (104, 108, 111)],
    )
    return [raw(path, "u1", (3, 512, 512), content.rindex(name) + len(name)) for name in names]


def extensions(path):
    content = path.read_bytes()
    starts = [at for at in range(0, len(content), 2880) if content.startswith(b"XTENSION", at)]
    return [raw(path, ">f4", (150, 200), start + 2880) for start in starts]


# For each real file: how to read it without our reader's library, its pixel's width, its channels.
REAL = {
    "zeiss_two_scenes.czi": (lambda p: list(czifile.imread(p).squeeze()), 0.19564, ["ChA"]),
    "nikon_four_channels.nd2": (nikon, 0.32339, None),
    "leica_three_positions.lif": (leica, 0.75832, None),
    "zeiss_three_channels.lsm": (
        lambda path: [raw(path, "u1", (3, 512, 512), 198227)],
        1.03783,
        ["Ch1-T1", "Ch2-T2", "T PMT-T2"],
    ),
    "volume.mrc": (lambda path: [raw(path, "<f4", (20, 20, 20), 1024)], 11.4, [None]),
    "three_extensions.fits": (extensions, 0, ["SCI"]),
    "micromanager_two_positions_MMStack.ome.tif": (
        lambda path: [by_pillow(path)[::2], by_pillow(path)[1::2]],
        5.2304,
        ["Default"],
    ),
    "imagej_composite_interleaved.tif": (
        lambda path: [np.moveaxis(raw(path, ">u2", (512, 672, 3), 2688), -1, 0)],
        0.05149,
        [None] * 3,
    ),
    "ome_one_file_per_plane/multifile-Z3.ome.tiff": (
        lambda path: [np.concatenate([by_pillow(each) for each in sorted(path.parent.iterdir())])],
        0,
        [None],
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_file_gives_its_pixels_and_valid_metadata(data, tmp_path, name):
    if name.endswith(".czi"):
        need_czi()
    source, (read, pixel_size, names) = data / "formats" / name, REAL[name]
    (output,) = enhance_file(source, tmp_path / "same.ome.tif", **NEUTRAL)
    expected = read(source)
    for result, stored in zip(every_series(output), expected, strict=True):
        np.testing.assert_array_equal(result, stored)
    pixels = valid_ome(output).images[0].pixels
    assert (pixels.physical_size_x or 0) == pytest.approx(pixel_size, rel=1e-4)
    assert names in (None, [channel.name for channel in pixels.channels])

    (output,) = enhance_file(source, tmp_path / "bright.ome.tif")
    recipe = Recipe.from_record(read_record(output))
    assert recipe.architecture == "fluorescence"
    bright = enhance(expected[0], recipe=recipe, channel_axis=0 if len(recipe.ranges) > 1 else None)
    np.testing.assert_array_equal(every_series(output)[0], bright)


def test_channel_colours_carry_over(data, tmp_path):
    source = data / "formats/zeiss_three_channels.lsm"
    (output,) = enhance_file(source, tmp_path / "a.tif", **NEUTRAL)
    colours = [each.color.as_rgb_tuple() for each in valid_ome(output).images[0].pixels.channels]
    assert colours == [(0, 0, 255), (255, 0, 0), (255, 255, 255)]


def test_micro_managers_positions_keep_their_places(data, tmp_path):
    source = data / "formats/micromanager_two_positions_MMStack.ome.tif"
    images = valid_ome(enhance_file(source, tmp_path / "a.tif", **NEUTRAL)[0]).images
    assert [round(image.stage_label.x) for image in images] == [-57495, -58699]
    assert [image.pixels.time_increment for image in images] == [5000, 5000]


def test_nd2_positions_are_series_as_far_as_the_run_went(data, tmp_path, monkeypatch):
    """The one real file has a single frame, so the library is made to report loops of it."""
    source = data / "formats/nikon_four_channels.nd2"
    with nd2.ND2File(source) as file:
        attributes = file.attributes._replace(sequenceCount=12, widthPx=8, heightPx=8)
    frames = micrograph((2, 2, 3, 4, 8, 8))
    monkeypatch.setattr(nd2.ND2File, "attributes", attributes)
    monkeypatch.setattr(nd2.ND2File, "sizes", dict(zip("TPZCYX", (9, 2, 3, 4, 8, 8), strict=True)))
    monkeypatch.setattr(nd2.ND2File, "read_frame", lambda _, n: frames.reshape(12, 4, 8, 8)[n])
    (output,) = enhance_file(source, tmp_path / "a.tif", **NEUTRAL)
    assert np.array_equal(every_series(output), frames.swapaxes(0, 1))


def test_czi_scenes_are_series_with_their_tiles_joined(tmp_path):
    write_czi(tmp_path / "a.czi", STACK)
    output = copied(tmp_path / "a.czi", tile_size=16)
    assert np.array_equal(every_series(output), [STACK, STACK + 1])
    pixels = valid_ome(output).images[1].pixels
    assert (pixels.physical_size_x, pixels.size_z) == (0.25, 3)
    assert [channel.name for channel in pixels.channels] == ["DAPI", "GFP"]


def test_czi_colour_is_stored_blue_first(tmp_path):
    with create_czi(str(tmp_path / "a.czi")) as file:
        file.write(np.ascontiguousarray(well_lit()[..., ::-1]))
    assert np.array_equal(tifffile.imread(copied(tmp_path / "a.czi")), well_lit())
    assert np.array_equal(czifile.imread(tmp_path / "a.czi").squeeze(), well_lit())


def test_a_czi_line_scan_says_so(tmp_path):
    with create_czi(str(tmp_path / "a.czi")) as file:
        for time, line in enumerate(STACK[0, 0]):
            file.write(line[None], plane={"T": time})
    with pytest.raises(ValueError, match="as in a line scan"):
        copied(tmp_path / "a.czi")


def test_a_lif_project_gives_tiles_and_colour_and_names_its_line_scan(tmp_path):
    tiles, frames = np.stack([STACK, STACK + 1]), np.stack([well_lit(24, 40)] * 2)
    blue_first = np.ascontiguousarray(frames[..., ::-1])
    images = [("scan", tiles, "MZCYX"), ("line", STACK[0, 0], "TX"), ("camera", blue_first, "TYXS")]
    write_lif(tmp_path / "a.lif", images)
    with pytest.warns(UserWarning, match="line has the axes TX"):
        output = copied(tmp_path / "a.lif")
    for result, expected in zip(every_series(output), [*tiles, frames], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    described = valid_ome(output).images
    assert [image.name for image in described] == ["scan M1", "scan M2", "camera"]
    assert described[0].pixels.physical_size_z == 0.5
    assert described[0].pixels.channels[1].color.as_rgb_tuple() == (0, 255, 0)


@pytest.mark.parametrize("stop", [20, 7])
def test_micro_managers_files_of_one_run_are_joined_as_far_as_it_went(data, tmp_path, stop):
    source = data / "formats/micromanager_two_positions_MMStack.ome.tif"
    (index_at,) = struct.unpack_from("<I", source.read_bytes(), 12)
    index = raw(source, "<u4", (stop, 5), index_at + 8)
    for position in (0, 1):
        content, own = bytearray(source.read_bytes()), index[index[:, 3] == position]
        content[index_at + 4 : index_at + 8 + own.nbytes] = (
            struct.pack("<I", len(own)) + own.tobytes()
        )
        name = f"181003_multi_pos_time_course_1_MMStack_Pos{position}.ome.tif"
        (tmp_path / name).write_bytes(content)
    (output,) = enhance_file(tmp_path, tmp_path / "out", **NEUTRAL)
    assert len(valid_ome(output).images) == 2
    for position, result in enumerate(every_series(output)):
        assert np.array_equal(result, by_pillow(source)[position:stop:2])


@pytest.mark.parametrize("order", "<>")
def test_deltavision(tmp_path, order):
    stack = np.stack([STACK, STACK + 7])
    write_deltavision(tmp_path / "a.dv", stack, order)
    output = copied(tmp_path / "a.dv")
    assert np.array_equal(tifffile.imread(output), stack)
    pixels = valid_ome(output).images[0].pixels
    assert (pixels.physical_size_x, pixels.physical_size_z) == (0.125, 0.5)
    assert (pixels.size_t, pixels.size_z, pixels.time_increment) == (2, 3, 2.5)
    assert [channel.name for channel in pixels.channels] == ["435 nm", "525 nm"]


def test_imaris_is_read_without_its_padding(tmp_path):
    write_imaris(tmp_path / "a.ims", STACK.swapaxes(0, 1))
    output = copied(tmp_path / "a.ims")
    assert np.array_equal(tifffile.imread(output), STACK.swapaxes(0, 1))
    pixels = valid_ome(output).images[0].pixels
    assert (pixels.physical_size_x, pixels.physical_size_z) == (0.25, 2)
    channels = [(channel.name, channel.color.as_rgb_tuple()) for channel in pixels.channels]
    assert channels == [("DAPI", (0, 0, 255)), ("GFP", (0, 255, 0))]


def test_metamorph_stack(tmp_path):
    write_stk(tmp_path / "a.stk", STACK[:, 0])
    output = copied(tmp_path / "a.stk")
    assert np.array_equal(tifffile.imread(output), STACK[:, 0])
    pixels = valid_ome(output).images[0].pixels
    assert (pixels.size_z, pixels.physical_size_z) == (3, 1.5)


def test_fits_is_unscaled_and_keeps_its_header(tmp_path):
    write_fits(tmp_path / "a.fits", STACK[0] + 40_000)
    output = copied(tmp_path / "a.fits")
    np.testing.assert_array_equal(every_series(output), STACK[0] + 40_000, strict=True)
    assert "OBJECT  = 'M51 <core>'" in valid_ome(output).images[0].description


def test_mrc_bytes_are_unsigned_where_the_header_says_so(tmp_path):
    image = (STACK[0, 0] + 50).astype(np.uint8)
    with mrcfile.new(tmp_path / "a.mrc", image.view(np.int8)) as file:
        file.header.dmax = image.max()
    np.testing.assert_array_equal(tifffile.imread(copied(tmp_path / "a.mrc")), image, strict=True)


def test_a_missing_reader_names_the_extra(tmp_path, monkeypatch):
    write_fits(tmp_path / "a.fits", STACK[0])
    monkeypatch.delitem(sys.modules, "lowlight_ext.formats.instruments.fits", raising=False)
    monkeypatch.setitem(sys.modules, "astropy.io", None)
    with pytest.raises(ValueError, match=r"FITS needs the package astropy.*\[formats\]"):
        copied(tmp_path / "a.fits")


@pytest.mark.parametrize(
    ("tag", "text", "size"),
    [
        (34682, "[Scan]\r\nPixelWidth=2e-009\r\n", 0.002),
        (34118, "0\r\n0\r\n0\r\n2.0e-009\r\n", 0.002 * 1024 / 40),  # For 1024 columns.
    ],
)
def test_electron_microscopes_state_their_scale_in_a_tag_of_their_own(tmp_path, tag, text, size):
    tags = [(tag, "s", 0, text, True)]
    tifffile.imwrite(tmp_path / "a.tif", STACK[0, 0], resolution=(72, 72), extratags=tags)
    pixels = valid_ome(copied(tmp_path / "a.tif", "b.ome.tif")).images[0].pixels
    assert pixels.physical_size_x == pytest.approx(size)
