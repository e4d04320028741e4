"""Bad files, and runs that must lose nothing."""

import errno
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scenes import NEUTRAL, dark_photo, micrograph

from lowlight_ext import analyze_files, enhance_file, read_record
from lowlight_ext.formats import dispatch
from lowlight_ext.pipeline import rendering


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    for name in ("a.png", "B.JPG", "sub/c.tif"):
        Image.fromarray(dark_photo(24, 32)).save(tmp_path / "in" / name)
    (tmp_path / "in/.DS_Store").write_bytes(b"\0")
    (tmp_path / "in/._a.png").write_bytes(b"\0")
    (tmp_path / "in/notes.txt").write_text("notes")
    return tmp_path / "in"


def listing(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_a_bad_file_is_reported_and_the_rest_are_done(photos, tmp_path):
    (photos / "Aaa.png").write_bytes((photos / "a.png").read_bytes()[:200])
    with pytest.raises(ValueError, match=r"1 of 4 files failed:\ncannot read .*Aaa.png"):
        enhance_file(photos, tmp_path / "out")
    assert listing(tmp_path / "out") == ["B.JPG", "a.png", "sub/c.tif"]


@pytest.mark.parametrize("fault", ["cut input", "damaged output", "full disk"])
def test_a_fault_among_large_files_stops_no_other(tmp_path, monkeypatch, fault):
    def write(target, *arguments, original=dispatch.write, **options):
        if target.name == "1.jpg":
            raise OSError(errno.ENOSPC, "No space left on device")
        original(target, *arguments, **options)

    (source := tmp_path / "in").mkdir()
    (target := tmp_path / "out").mkdir()
    for number in range(8):
        Image.fromarray(dark_photo()).resize((700, 500)).save(source / f"{number}.jpg")
    if fault == "cut input":
        (source / "1.jpg").write_bytes((source / "1.jpg").read_bytes()[:3000])
    elif fault == "damaged output":
        (target / "1.jpg").write_bytes(b"cut")
    else:
        monkeypatch.setattr(dispatch, "write", write)
    with pytest.raises((ValueError, OSError), match=r"1 of 8 files failed:\n.*1\.jpg"):
        enhance_file(source, target, model="photo", resume=True, **NEUTRAL)
    assert all(read_record(target / f"{number}.jpg") for number in range(8) if number != 1)


def test_a_run_resumes_without_redoing_files(photos, tmp_path):
    out = tmp_path / "out"
    enhance_file(photos, out)
    (out / "a.png").unlink()
    with pytest.raises(FileExistsError, match="--overwrite"):
        enhance_file(photos, out)
    with pytest.raises(FileExistsError, match="not made with these options"):
        enhance_file(photos, out, resume=True, strength=2)
    assert enhance_file(photos, out, resume=True) == [out / "a.png"]
    assert len(enhance_file(photos, out, overwrite=True)) == 3


def test_an_input_is_never_overwritten(photos, tmp_path):
    link = Path.hardlink_to if sys.platform == "win32" else Path.symlink_to  # Needs no privilege.
    link(tmp_path / "soft.png", photos / "a.png")
    (tmp_path / "hard.png").hardlink_to(photos / "a.png")
    original = (photos / "a.png").read_bytes()
    for target in (photos / "sub/../a.png", photos, tmp_path / "soft.png", tmp_path / "hard.png"):
        with pytest.raises(ValueError, match="would change the input"):
            enhance_file(photos / "a.png", target, overwrite=True)
    assert (photos / "a.png").read_bytes() == original


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("folder", ["in/day2", "elsewhere"])
def test_originals_in_the_output_folder_are_never_replaced(photos, tmp_path, folder, resume):
    (target := tmp_path / folder).mkdir()
    (target / "a.png").write_bytes(original := (photos / "a.png").read_bytes())
    (target / "B.JPG").touch()
    with pytest.raises(FileExistsError, match=r"1 of 3 files failed:\n.*a.png is an original"):
        enhance_file(photos, target, overwrite=True, resume=resume)
    assert (target / "a.png").read_bytes() == original
    assert read_record(target / "B.JPG")


def test_an_unreadable_file_among_the_inputs_is_never_replaced(photos):
    (photos / "day2").mkdir()
    (photos / "day2/a.png").write_bytes(rest := (photos / "a.png").read_bytes()[:200])
    with pytest.raises(FileExistsError, match="may be an original"):
        enhance_file(photos, photos / "day2", overwrite=True)
    assert (photos / "day2/a.png").read_bytes() == rest


def test_two_inputs_never_share_an_output(photos, tmp_path):
    Image.fromarray(dark_photo()).save(photos / "a.jpg")
    with pytest.raises(ValueError, match="would both be written"):
        enhance_file(photos, tmp_path / "out", suffix=".tif")
    assert listing(tmp_path / "out") == ["B.tif", "sub/c.tif"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that only Linux tells apart")
def test_awkward_names_stop_no_other(photos, tmp_path):
    longest, too_long = "x" * 251 + ".png", "y" * 251 + ".gif"
    for name in ("B.jpg", longest, too_long, too_long.replace("gif", "png")):
        Image.fromarray(dark_photo(24, 32)).save(photos / name)
    both = r"B.JPG and \S*B.jpg would both.*\n.*B.jpg and .*\n"
    for _ in range(2):
        with pytest.raises(ValueError, match=f"3 of 7.*\n.*{both}.*gif.png: File name too long$"):
            enhance_file(photos, tmp_path / "out", resume=True)
    assert listing(tmp_path / "out") == ["a.png", "sub/c.tif", longest, "y" * 251 + ".png"]


def test_results_inside_the_input_folder_are_not_taken_for_inputs(photos):
    for _ in range(2):
        assert len(enhance_file(photos, photos / "out", overwrite=True)) == 3


def test_one_recipe_for_a_folder_keeps_differences_and_says_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    for name, photons in (("control", 200), ("treated", 50)):
        tifffile.imwrite(tmp_path / f"in/{name}.tif", micrograph(photons=photons))
    outputs = enhance_file(tmp_path / "in", tmp_path / "out", recipe=analyze_files(tmp_path / "in"))
    control, treated = map(tifffile.imread, outputs)
    assert treated.max() < 0.7 * control.max()
    assert read_record(outputs[0])["ranges"] == read_record(outputs[1])["ranges"]


@pytest.mark.parametrize(
    ("image", "output", "cause"),
    [
        (micrograph((5, 16, 16)), "b.png", "a stack"),
        (micrograph(), "b.jpg", "uint16"),
        (np.zeros((8, 8, 4), np.uint8), "b.jpg", "transparency"),
        (np.zeros((1, 17000), np.uint8), "b.webp", "17000×1"),
        (micrograph(), "b.xyz", "suffix"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused_first(
    tmp_path, monkeypatch, image, output, cause
):
    tifffile.imwrite(tmp_path / "a.tif", image)
    monkeypatch.delattr("lowlight_ext.runs.convert.make_recipe")
    with pytest.raises(ValueError, match=cause):
        enhance_file(tmp_path / "a.tif", tmp_path / output)
    assert listing(tmp_path) == ["a.tif"]


@pytest.mark.parametrize("name", ["b.tif", "b.png", "b.zarr"])
def test_a_failure_leaves_the_earlier_output_whole(tmp_path, monkeypatch, name):
    tifffile.imwrite(tmp_path / "a.tif", micrograph())
    enhance_file(tmp_path / "a.tif", tmp_path / name)
    files, record = listing(tmp_path), read_record(tmp_path / name)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(rendering, "tone", interrupt)
    with pytest.raises(KeyboardInterrupt):
        enhance_file(tmp_path / "a.tif", tmp_path / name, overwrite=True, strength=2)
    assert (listing(tmp_path), read_record(tmp_path / name)) == (files, record)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_or_a_kill_leaves_no_output(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", micrograph())
    script = """
import os, resource, signal
from lowlight_ext.cli import main
from lowlight_ext.pipeline import rendering
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, -1))
print([main(["enhance", "a.tif", "-o", name]) for name in ("b.tif", "b.png", "b.zarr")], flush=True)
print(os.listdir(), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
rendering.tone = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main(["enhance", "a.tif", "-o", "b.tif"])
"""
    run = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert run.returncode == -signal.SIGKILL
    assert b"[1, 1, 1]\n['a.tif']\n" in run.stdout
    assert b"a.tif: cannot write b.png: File too large\n" in run.stderr
    assert not (tmp_path / "b.tif").exists()
    enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")
    assert listing(tmp_path) == ["a.tif", "b.tif"]


def absurd_png(path):
    Image.new("L", (8, 8)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 900_000, 900_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def absurd_tiff(path, side=2**30, **options):
    tifffile.imwrite(path, np.zeros((8, 8), np.uint16), metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(side)


def cut_stack(path):
    tifffile.imwrite(path, micrograph((9, 32, 32)), imagej=True)
    path.write_bytes(path.read_bytes()[:9000])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.png", absurd_png, "limit"),
        ("a.tif", absurd_tiff, "limit|too small"),
        ("a.tif", lambda path: absurd_tiff(path, 50_000), "too small"),
        ("a.tif", lambda path: absurd_tiff(path, 50_000, compression="lzw"), "limit"),
        ("a.zarr", lambda p: zarr.create_array(p, shape=(2**30, 2**30), dtype="u1"), "limit"),
        ("a.zarr", zarr.create_group, "no OME-Zarr image"),
        ("a.tif", cut_stack, "damaged|cut short"),
        ("a.tif", lambda path: path.write_text("not an image"), "none of the formats .* TIFF"),
        ("a.jpg", lambda path: path.touch(), "is empty"),
    ],
)
def test_a_spoilt_file_is_named_with_the_cause(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(ValueError, match=f"cannot read .*{name}: .*({cause})"):
        enhance_file(tmp_path / name, tmp_path / "b.tif")
