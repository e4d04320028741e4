"""A header that disagrees with its file is refused on opening, plainly and in little memory."""

import gc
import re
import shutil
import struct
import tracemalloc

import files
import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr
from scenes import micrograph

from lowlight_ext.formats import dispatch, registry, views

STACK = micrograph((3, 2, 26, 42))
HUGE = 20_000_000


def assert_refused(path, cause):
    registry.format_of(path).reader  # noqa: B018  Importing it is not what is measured.
    tracemalloc.start()
    try:
        message = f"cannot read {re.escape(str(path))}: it.* {cause}"
        with pytest.raises(dispatch.UnreadableError, match=message), dispatch.opened(path):
            pass
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def replace_in(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.ome.tif", 'SizeX="42"', 'SizeX="2000000000"'),
        ("a.ome.tif", 'SizeY="26"', 'SizeY="13"'),
        ("a.ome.tif", 'SizeZ="3"', 'SizeZ="300000000"'),
        ("a.ome.tif", 'SizeZ="3"', 'SizeZ="2"'),
        ("a.ome.tif", 'PlaneCount="6"', 'PlaneCount="300000000"'),
        ("a.ome.tif", 'IFD="0"', 'IFD="0" FirstZ="300000000"'),
        ("a.tif", "slices=3", "slices=2"),
        ("a.tif", "slices=3", "slices=4"),
        ("a.tif", "slices=3", "slices=300000000"),
        ("a.tif", "images=6", "images=7"),
        ("a.tif", "channels=2", "channels=1"),
    ],
)
def test_a_description_that_does_not_fit_the_pages(tmp_path, name, old, new):
    path = tmp_path / name
    tifffile.imwrite(path, STACK, imagej=name == "a.tif", metadata={"axes": "ZCYX"})
    assert old in tifffile.tiffcomment(path)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(old, new))
    assert_refused(path, "does not fit its")


def test_imagej_may_list_only_its_first_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, truncate=True)
    assert np.array_equal(tifffile.imread(files.copied(tmp_path / "a.tif")), STACK)


def test_an_ome_tiff_that_ends_in_zeros(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as writer:
        writer.write(STACK[0])
        writer.write(STACK[1])
    content = path.read_bytes()
    for zeros in np.geomspace(3, len(content) - 8, 30).astype(int):
        path.write_bytes(content[:-zeros] + bytes(zeros))
        assert_refused(path, "cut short")


@pytest.mark.parametrize(
    ("pattern", "zeros"),
    [
        ("formats/micromanager*.tif", 50_000),
        ("awkward/ndtiff_two_channels/*", 50_000),
        ("formats/tiff_lzw.tif", 6),
    ],
)
def test_a_link_to_a_page_that_was_never_written_is_no_damage(data, tmp_path, pattern, zeros):
    for source in data.glob(pattern):
        shutil.copyfile(source, tmp_path / source.name)
    (path,) = tmp_path.glob("*.tif")
    intact, content = files.every_series(files.copied(path)), bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:
        link = file.pages.next_page_offset
        struct.pack_into(f"{file.byteorder}I", content, link, len(content))
    path.write_bytes(content + bytes(zeros))
    assert np.array_equal(files.every_series(files.copied(path, "again.tif")), intact)


def huge_czi(path):
    files.write_czi(path, STACK)
    replace_in(path, struct.pack("<ifi", 26, 0, 26), struct.pack("<ifi", HUGE, 0, HUGE))


def huge_fits(path, keyword):
    files.write_fits(path, STACK[0])
    path.write_bytes(
        re.sub(keyword + rb" *= +\d+", b"%-8s= %20d" % (keyword, HUGE), path.read_bytes())
    )


def huge_header(path):
    if path.suffix == ".dv":
        files.write_deltavision(path, STACK[None])
    else:
        mrcfile.write(path, STACK[0])
    path.write_bytes(struct.pack("<i", HUGE) + path.read_bytes()[4:])


def huge_imaris(path):
    files.write_imaris(path, STACK.swapaxes(0, 1))
    with h5py.File(path, "r+") as file:
        group = file["DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"]
        del group["Data"]
        group.create_dataset("Data", (16, 32, HUGE), "u2", chunks=(16, 16, 16))
        group.attrs["ImageSizeX"] = str(HUGE)


def huge_lif(path):
    files.write_lif(path, [("a", micrograph((2, 1000)), "YX")])
    replace_in(
        path, '"1000" Origin="0"'.encode("utf-16-le"), '"9000" Origin="0"'.encode("utf-16-le")
    )


def huge_strip(path):
    tifffile.imwrite(path, STACK[0, 0], compression="zstd", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(HUGE)


def huge_zarr(path):
    zarr.create_array(path, shape=(1000, HUGE), dtype="u2", chunks=(26, 42))[:26, :42] = STACK[0, 0]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.czi", huge_czi),
        ("a.fits", lambda path: huge_fits(path, b"NAXIS1")),
        ("a.fits", lambda path: huge_fits(path, b"ZNAXIS2")),
        ("a.fits", lambda path: huge_fits(path, b"ZNAXIS1")),
        ("a.fits", lambda path: huge_fits(path, b"NAXIS")),
        ("a.fits", lambda path: huge_fits(path, b"TFIELDS")),
        ("a.dv", huge_header),
        ("a.mrc", huge_header),
        ("a.ims", huge_imaris),
        ("a.lif", huge_lif),
        ("a.tif", huge_strip),
        ("a.zarr", huge_zarr),
    ],
)
def test_a_size_that_the_file_cannot_hold(tmp_path, name, make):
    make(tmp_path / name)
    assert_refused(tmp_path / name, "(cut short|damaged)")


@pytest.mark.parametrize("key", ["uiWidth", "uiSequenceCount", "uiCount"])
def test_a_size_that_an_nd2_cannot_hold(data, tmp_path, key):
    field = f"{key}\0".encode("utf-16-le")
    content = (data / "awkward/nikon_time_stamps.nd2").read_bytes()
    changed = re.sub(
        field + b"....", lambda _: field + struct.pack("<I", HUGE), content, flags=re.S
    )
    (tmp_path / "a.nd2").write_bytes(changed)
    assert_refused(tmp_path / "a.nd2", "(cut short|damaged)")


def test_an_index_of_micro_manager_that_spans_far_too_much(data, tmp_path):
    content = bytearray((data / "formats/micromanager_two_positions_MMStack.ome.tif").read_bytes())
    struct.pack_into("<I", content, struct.unpack_from("<I", content, 12)[0] + 16, HUGE)
    (tmp_path / "a.tif").write_bytes(content)
    assert_refused(tmp_path / "a.tif", "index spans")

    shutil.copytree(data / "awkward/ndtiff_two_channels", tmp_path / "run")
    old, new = b'{"channel":"FITC","time":3}', b'{"channel":"FITC","time":%d}' % HUGE
    replace_in(tmp_path / "run/NDTiff.index", *(struct.pack("<I", len(x)) + x for x in (old, new)))
    assert_refused(next((tmp_path / "run").glob("*.tif")), "index spans")


def test_a_librarys_words_stay_in_the_traceback(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK[0, 0], compression="zlib")
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    with pytest.raises(
        ValueError, match=r"a\.tif: it is cut short or damaged, or [a-z ]+$"
    ) as caught:
        files.copied(path)
    assert "deflate" in repr(caught.value.__cause__).lower()


def test_no_reader_lends_memory_that_it_may_free(data, tmp_path):
    files.write_deltavision(tmp_path / "a.dv", STACK[None])
    files.write_imaris(tmp_path / "a.ims", STACK.swapaxes(0, 1))
    files.write_stk(tmp_path / "a.stk", STACK[:, 0])
    files.write_fits(tmp_path / "a.fits", STACK[0])
    files.write_lif(tmp_path / "a.lif", [("a", np.stack([STACK[0, 0]] * 3, -1), "YXS")])
    zeiss = "zeiss*" if files.HAS_CZI else "*.lsm"
    patterns = (zeiss, "nikon*", "leica*", "micro*", "*.mrc", "*.fits", "*.zarr", "*.tif*")
    for path in [*tmp_path.iterdir(), *(p for x in patterns for p in data.glob(f"formats/{x}"))]:
        with dispatch.opened(path) as document:
            parts = [views.whole(series.pixels) for series in document.series]
            copies = [part.copy() for part in parts]
        del document
        gc.collect(0)
        for part, copy in zip(parts, copies, strict=True):
            owner = part
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            assert owner.flags.owndata or isinstance(owner.base, bytes | bytearray), path.name
            np.testing.assert_array_equal(part, copy)
