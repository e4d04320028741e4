"""What a file says of its planes: whether they belong together, and when they were taken."""

import gzip
import shutil
import struct

import mrcfile
import numpy as np
import pytest
import tifffile
from files import copied, create_czi, every_series, valid_ome, write_legacy_nd2, write_stk
from scenes import NEUTRAL, micrograph

from lowlight_ext import Recipe, enhance, enhance_file, read_record
from lowlight_ext.formats import dispatch

STACK = micrograph((5, 24, 40))
SECONDS = [2.0, 3.0, 4.0, 5.0, 60.0]


def write_mrc(path, space_group):
    with mrcfile.new(path, STACK) as file:
        file.header.ispg = space_group


def axes_of(path):
    with dispatch.opened(path) as document:
        return document.series[0].axes


def times_of(output):
    pixels = valid_ome(output).images[0].pixels
    return pixels.time_increment, [plane.delta_t for plane in pixels.planes]


@pytest.mark.parametrize(("name", "space_group"), [("a.mrc", 0), ("a.mrcs", 1)])
def test_particles_are_enhanced_as_single_images(tmp_path, name, space_group):
    write_mrc(tmp_path / name, space_group)
    (output,) = enhance_file(tmp_path / name, tmp_path / "b.tif")
    recipe = Recipe.from_record(read_record(output))
    assert recipe.neighbours == 0
    singly = [enhance(image, recipe=recipe) for image in STACK]
    np.testing.assert_allclose(tifffile.imread(output), singly, atol=1)


@pytest.mark.parametrize("name", ["b.ome.tif", "b.zarr"])
def test_particles_stay_unrelated_in_the_output(tmp_path, name):
    write_mrc(tmp_path / "a.mrc", 0)
    output = copied(tmp_path / "a.mrc", name)
    assert axes_of(output) == "PYX"
    (again,) = enhance_file(output, tmp_path / "c.ome.tif", **NEUTRAL)
    with tifffile.TiffFile(again) as file:
        assert not set("ZT") & set(file.series[0].axes)
        assert np.array_equal(file.asarray(), STACK)
    assert valid_ome(again).images[0].pixels.physical_size_z is None


def test_a_volume_is_one_and_the_user_can_say_so(tmp_path):
    write_mrc(tmp_path / "a.mrc", 1)
    (tmp_path / "a.map.gz").write_bytes(gzip.compress((tmp_path / "a.mrc").read_bytes()))
    assert axes_of(copied(tmp_path / "a.map.gz", "a.tif")) == "ZYX"
    write_mrc(tmp_path / "b.mrc", 0)
    assert axes_of(copied(tmp_path / "b.mrc", "b.tif", axes="ZYX")) == "ZYX"


def write_czi_frames(path):
    with create_czi(str(path)) as file:
        for time, frame in enumerate(STACK):
            file.write(frame, plane={"T": time})
        file.write_metadata(custom_attributes={"room": "x" * 200})


def test_czi_offsets(tmp_path):
    write_czi_frames(path := tmp_path / "a.czi")
    content = path.read_bytes()
    offsets = " ".join(map(str, SECONDS))
    listed = f"<Dimensions><T><Positions><List><Offsets>{offsets}</Offsets></List></Positions></T>"
    changed = content.replace(b"<Dimensions>", listed.encode(), 1)
    path.write_bytes(changed.replace(b"x" * (len(changed) - len(content)), b"", 1))
    assert times_of(copied(path)) == (1, SECONDS)


def test_czi_time_stamps(tmp_path):
    write_czi_frames(path := tmp_path / "a.czi")
    content = bytearray(path.read_bytes())
    entry = struct.pack("<2s10xq20x8s80s", b"A1", len(content), b"CZTIMS", b"TimeStamps")
    stamps = struct.pack("<2i5d", 48, 5, *SECONDS)
    content += struct.pack("<16s2qq8x128s112x", b"ZISRAWATTACH", 304, 304, 48, entry) + stamps
    struct.pack_into("<q", content, 104, len(content))
    path.write_bytes(content + struct.pack("<16s2qi252x", b"ZISRAWATTDIR", 384, 384, 1) + entry)
    assert times_of(copied(path)) == (1, SECONDS)


def test_nd2_time_stamps(data, tmp_path):
    source = data / "awkward/nikon_time_stamps.nd2"
    interval, times = times_of(enhance_file(source, tmp_path / "a.tif", **NEUTRAL)[0])
    assert times == pytest.approx([0.44508, 11.08618, 21.74018], abs=1e-5)  # As in Bio-Formats.
    assert interval == pytest.approx(10.6475, abs=1e-4)


@pytest.mark.parametrize(("stated", "size"), [(0.645, 0.645), (-1.0, None)])
def test_legacy_nd2(tmp_path, stated, size):
    write_legacy_nd2(tmp_path / "a.nd2", STACK, np.multiply(SECONDS, 1000), stated)
    output = copied(tmp_path / "a.nd2")
    assert np.array_equal(tifffile.imread(output), STACK)
    pixels = valid_ome(output).images[0].pixels
    assert (pixels.physical_size_x, pixels.channels[0].name) == (size, "GFP")
    assert pixels.channels[0].color.as_rgb_tuple() == (255, 128, 0)
    assert times_of(output) == (1, SECONDS)


def test_metamorph_time_stamps_go_on_past_midnight(tmp_path):
    write_stk(tmp_path / "a.stk", STACK, (np.array(SECONDS) - 4) % 86400 * 1000)
    interval, times = times_of(copied(tmp_path / "a.stk"))
    assert (interval, np.diff(times).tolist()) == (1, [1, 1, 1, 55])


def test_ome_time_stamps_give_a_store_its_interval(tmp_path):
    planes = {"DeltaT": SECONDS, "DeltaTUnit": ["min"] * 5}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "TYX", "Plane": planes})
    assert times_of(copied(copied(tmp_path / "a.ome.tif", "b.zarr"))) == (60, [])


def test_ndtiff_has_its_names_and_times_from_the_index(data, tmp_path):
    shutil.copytree(data / "awkward/ndtiff_two_channels", tmp_path / "run")
    (source,) = (tmp_path / "run").glob("*.tif")
    with tifffile.TiffFile(source) as file:
        notes = [page.tags["MicroManagerMetadata"].value for page in file.pages]
    output = copied(source)
    assert [each.name for each in valid_ome(output).images[0].pixels.channels] == ["DAPI", "FITC"]
    assert times_of(output)[1] == [each["ElapsedTime-ms"] / 1000 for each in notes[::2]]


def test_angles_folded_into_z_are_series_where_no_axis_is_left(tmp_path):
    views = micrograph((2, 3, 5, 24, 40))
    tifffile.imwrite(tmp_path / "a.ome.tif", views, metadata={"axes": "TAZYX"})
    assert np.array_equal(every_series(copied(tmp_path / "a.ome.tif")), views.swapaxes(0, 1))
