"""Damaged files end in a result or a clear error."""

import logging
import os
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import files
import numpy as np
import pytest
import tifffile
import zarr
from scenes import dark_photo, micrograph

from lowlight_ext import enhance_file

STACK = micrograph((3, 2, 24, 40))
ROUNDS = 12


def survives_damage(folder, sources):
    script = Path(__file__).with_name("damage.py")
    command = [sys.executable, script, folder, str(ROUNDS), *sources]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout.splitlines()[-1:] + run.stderr.splitlines()[-8:]


def test_every_reader_survives_damage_to_generated_files(tmp_path):
    for suffix in (".png", ".jpg", ".webp", ".bmp", ".gif", ".avif", ".jp2"):
        files.write_picture(tmp_path / f"a{suffix}", dark_photo(24, 32))
    grey = {"photometric": "minisblack", "metadata": {"axes": "ZCYX"}}
    tifffile.imwrite(tmp_path / "plain.tif", STACK, **grey)
    tifffile.imwrite(tmp_path / "tiled.ome.tif", STACK, compression="lzw", tile=(16, 16), **grey)
    tifffile.imwrite(tmp_path / "imagej.tif", STACK, imagej=True)
    files.write_stk(tmp_path / "a.stk", STACK[:, 0])
    files.write_lif(tmp_path / "a.lif", [("stack", STACK, "ZCYX")])
    files.write_fits(tmp_path / "a.fits", STACK[0])
    if files.HAS_CZI:
        files.write_czi(tmp_path / "a.czi", STACK)
    files.write_deltavision(tmp_path / "a.dv", STACK[None])
    files.write_imaris(tmp_path / "a.ims", STACK.swapaxes(0, 1))
    files.copied(tmp_path / "plain.tif", "a.zarr")
    survives_damage(tmp_path, sorted(tmp_path.iterdir()))


def test_every_reader_survives_damage_to_real_files(data, tmp_path):
    patterns = (
        "zeiss*" if files.HAS_CZI else "*.lsm",
        "nikon*",
        "leica*",
        "micromanager*",
        "*.mrc",
        "*.fits",
        "*.heic",
        "*camera*",
    )
    survives_damage(tmp_path, [p for each in patterns for p in (data / "formats").glob(each)])


def write_pages(path, count=10):
    with tifffile.TiffWriter(path) as writer:
        for seed in range(count):
            writer.write(micrograph((16, 16), seed=seed), metadata=None)
    with tifffile.TiffFile(path) as file:
        return [page.offset for page in file.pages], file.pages.next_page_offset


def test_eight_threads_tell_whole_files_from_cut_ones_with_logging_off(tmp_path):
    offsets, _ = write_pages(tmp_path / "whole.tif")
    (tmp_path / "cut.tif").write_bytes((tmp_path / "whole.tif").read_bytes()[: offsets[6]])

    def attempt(number):
        source = tmp_path / ("cut.tif" if number % 2 else "whole.tif")
        try:
            return len(tifffile.imread(files.copied(source, f"{number}.tif")))
        except ValueError as error:
            return "cut short" in str(error) and "refused"

    logging.disable()
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(attempt, range(32))) == [10, "refused"] * 16
    finally:
        logging.disable(logging.NOTSET)


def test_pages_that_form_a_long_loop_are_refused(tmp_path):
    offsets, last_link = write_pages(tmp_path / "a.tif", 120)
    content = bytearray((tmp_path / "a.tif").read_bytes())
    struct.pack_into("<I", content, last_link, offsets[110])
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(ValueError, match="loop"):
        files.copied(tmp_path / "a.tif")


def test_a_czi_entry_with_too_many_axes_is_refused_before_libczi_reads_it(tmp_path):
    files.write_czi(tmp_path / "a.czi", STACK)
    content = bytearray((tmp_path / "a.czi").read_bytes())
    content[content.index(b"DV", content.index(b"ZISRAWDIRECTORY")) + 28] = 42
    (tmp_path / "a.czi").write_bytes(content)
    with pytest.raises(ValueError, match="damaged, at byte"):
        files.copied(tmp_path / "a.czi")


def test_a_set_that_lacks_a_file_is_refused(data, tmp_path):
    for member in sorted((data / "formats/ome_one_file_per_plane").iterdir())[:-1]:
        (tmp_path / member.name).write_bytes(member.read_bytes())
    with pytest.raises(ValueError, match="1 of its 5 planes are missing"):
        files.copied(tmp_path / "multifile-Z1.ome.tiff")


@pytest.mark.parametrize(
    ("storage", "chunk"),
    [
        ({"zarr_format": 2, "compressors": {"id": "blosc"}}, "1.0"),
        ({"compressors": zarr.codecs.BloscCodec()}, "c/1/0"),
        ({"compressors": None}, "c/1/0"),
        ({"compressors": zarr.codecs.BloscCodec(), "shards": (100, 100)}, "c/1/0"),
        (
            {
                "compressors": zarr.codecs.BloscCodec(),
                "shards": {"shape": (100, 100), "index_location": "start"},
            },
            "c/1/0",
        ),
    ],
)
def test_a_chunk_that_is_cut_is_named(tmp_path, storage, chunk):
    noise = np.random.default_rng(0).integers(0, 256, (200, 100), np.uint8)
    zarr.create_array(
        tmp_path / "a.zarr", data=noise, chunks=(100, 50 if "shards" in storage else 100), **storage
    )
    assert np.array_equal(tifffile.imread(files.copied(tmp_path / "a.zarr", "whole.tif")), noise)
    (tmp_path / "a.zarr" / chunk).write_bytes((tmp_path / "a.zarr" / chunk).read_bytes()[:7000])
    with pytest.raises(ValueError, match=f"its chunk .*{re.escape(os.path.normpath(chunk))}"):
        enhance_file(tmp_path / "a.zarr", tmp_path / "b.tif")
