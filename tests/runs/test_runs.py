"""Runs that are resumed, repeated, or side by side, and folders that hold all sorts."""

import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from files import write_fits
from PIL import Image
from scenes import NEUTRAL, dark_photo, micrograph

from lowlight_ext import analyze, enhance_file, read_record, workers
from lowlight_ext.formats import dispatch
from lowlight_ext.pipeline import loop
from lowlight_ext.runs import inventory, overlap

TUNED = Path(__file__).parents[1] / "stored/0.1.0/tuned.safetensors"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "b.png"):
        Image.fromarray(dark_photo(24, 32)).save(tmp_path / "in" / name)
    return tmp_path / "in"


def names(paths):
    return [path.name for path in paths]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"model": "selfennet"}, {}),
        ({}, {"model": "polynet"}),
        ({"model": "photo"}, {"model": TUNED}),
        ({}, {"axes": "YXC"}),
        ({}, {"denoise": 0.5}),
        ({"recipe": 1}, {"recipe": 3}),
        ({"recipe": 3}, {}),
    ],
)
def test_other_work_is_never_kept_as_done(source, tmp_path, before, after):
    for options in (before, after):
        options["suffix"] = ".tif"
        if "recipe" in options:
            options["recipe"] = analyze(dark_photo() * options["recipe"])
    enhance_file(source, tmp_path / "out", **before)
    assert enhance_file(source, tmp_path / "out", resume=True, **before) == []
    with pytest.raises(FileExistsError, match="--overwrite"):
        enhance_file(source, tmp_path / "out", resume=True, **after)
    assert len(enhance_file(source, tmp_path / "out", resume=True, overwrite=True, **after)) == 2


def test_an_input_is_judged_by_its_content_and_not_its_date(tmp_path):
    (source := tmp_path / "in").mkdir()
    for name in ("a.tif", "b.tif"):
        tifffile.imwrite(source / name, micrograph((24, 32)))
    enhance_file(source, tmp_path / "out")
    status = (source / "a.tif").stat()
    tifffile.imwrite(source / "a.tif", micrograph((24, 32), 30))
    os.utime(source / "a.tif", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.utime(source / "b.tif", (0, 0))
    with pytest.raises(FileExistsError, match=r"1 of 2 .*\n.*a.tif was made from another input"):
        enhance_file(source, tmp_path / "out", resume=True)
    assert names(enhance_file(source, tmp_path / "out", resume=True, overwrite=True)) == ["a.tif"]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".zarr"])
def test_a_damaged_output_is_not_done_and_stops_nothing(source, tmp_path, suffix):
    first, second = enhance_file(source, tmp_path / "out", suffix=suffix)
    if first.is_dir():
        shutil.rmtree(first / "0/c/1")
        shutil.rmtree(second)
    else:
        first.write_bytes(first.read_bytes()[:-200])
        second.unlink()
    with pytest.raises(FileExistsError, match=f"a{suffix} is damaged"):
        enhance_file(source, tmp_path / "out", suffix=suffix, resume=True)
    assert second.exists()
    options = {"suffix": suffix, "resume": True, "overwrite": True}
    assert enhance_file(source, tmp_path / "out", **options) == [first]


def test_of_two_processes_on_one_output_one_is_refused_and_the_other_whole(tmp_path):
    stack = micrograph((6, 24, 32))
    tifffile.imwrite(tmp_path / "a.tif", stack)
    script = f"""
from lowlight_ext import enhance_file
from lowlight_ext.pipeline import loop
run = loop.run
def paused(*arguments, **options):
    applied = run(*arguments, **options)
    print(flush=True)
    input()
    return applied
loop.run = paused
enhance_file("a.tif", "b.zarr", **{NEUTRAL})
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as first:
        first.stdout.readline()
        with pytest.raises(FileExistsError, match="another run is writing"):
            enhance_file(tmp_path / "a.tif", tmp_path / "b.zarr", overwrite=True)
        first.communicate(b"\n")
    assert first.returncode == 0
    assert np.array_equal(zarr.open_array(tmp_path / "b.zarr/0", mode="r"), stack)
    assert sorted(names(tmp_path.iterdir())) == ["a.tif", "b.zarr"]


def test_an_output_that_appears_during_the_run_is_not_replaced(source, tmp_path, monkeypatch):
    def run(*arguments, original=loop.run, **options):
        (tmp_path / "out/b.png").write_text("theirs")
        return original(*arguments, **options)

    monkeypatch.setattr(loop, "run", run)
    with pytest.raises(FileExistsError, match=r"b\.png exists"):
        enhance_file(source, tmp_path / "out")
    assert (tmp_path / "out/b.png").read_text() == "theirs"


def test_files_are_decoded_and_encoded_while_another_is_enhanced(tmp_path, monkeypatch):
    (source := tmp_path / "in").mkdir()
    for seed, name in enumerate("abc"):
        tifffile.imwrite(source / f"{name}.tif", micrograph((24, 32), seed=seed))
    expected = [path.read_bytes() for path in enhance_file(source, tmp_path / "plain", each=True)]
    loaded, runs, enhancing = threading.Semaphore(0), [], threading.Event()

    def load(document, original=dispatch.loaded):
        loaded.release()
        return original(document)

    def run(*arguments, original=loop.run, **options):
        runs.append(threading.current_thread())
        if len(runs) == 1:
            assert all(loaded.acquire(timeout=60) for _ in range(2))
        else:
            enhancing.set()
        return original(*arguments, **options)

    def write(*arguments, original=dispatch.write, **options):
        assert enhancing.wait(60)  # The first waits for the second file's turn.
        original(*arguments, **options)

    monkeypatch.setattr(inventory, "_KEPT_BYTES", 0)
    monkeypatch.setattr(workers, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr(dispatch, "loaded", load)
    monkeypatch.setattr(loop, "run", run)
    monkeypatch.setattr(dispatch, "write", write)
    written = enhance_file(source, tmp_path / "out", each=True)
    assert [path.read_bytes() for path in written] == expected
    assert runs == [threading.current_thread()] * 3


def test_threads_change_nothing_about_failures_warnings_and_resuming(source, tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "_KEPT_BYTES", 0)
    monkeypatch.setattr(workers, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr(overlap, "_LARGEST_BYTES", 24 * 32 * 3)
    Image.fromarray(dark_photo(48, 32)).save(source / "c-streamed.png")
    (source / "a-cut.png").write_bytes((source / "a.png").read_bytes()[:300])
    options = {"model": "photo", "in_range": (0, 2), "resume": True}
    with pytest.raises(ValueError, match=r"1 of 4 .*\n.*a-cut"), pytest.warns(UserWarning) as notes:  # noqa: PT030
        enhance_file(source, tmp_path / "out", **options)
    assert [" clips " in str(note.message) for note in notes] == [True] * 3
    (source / "a-cut.png").unlink()
    (tmp_path / "out/b.png").unlink()
    with pytest.warns(UserWarning, match=r"b\.png: the recipe clips"):
        assert names(enhance_file(source, tmp_path / "out", **options)) == ["b.png"]


def test_small_files_are_opened_once_and_the_output_is_not_listed_for_each(tmp_path, monkeypatch):
    (source := tmp_path / "in").mkdir()
    for seed in range(6):
        tifffile.imwrite(source / f"{seed}.tif", micrograph((24, 32), seed=seed))
    (tmp_path / "out").mkdir()
    calls = Counter()
    opened = dispatch.opened
    monkeypatch.setattr(dispatch, "opened", lambda path: calls.update([str(path)]) or opened(path))

    def count_listings(event, arguments):
        if event in ("os.scandir", "os.listdir"):
            calls[str(arguments[0]).rstrip(os.sep)] += 1

    # From Python 3.13 on, pathlib lists folders through a reference that no patch of `os` reaches.
    sys.addaudithook(count_listings)
    assert len(enhance_file(source, tmp_path / "out")) == 6
    assert calls[str(source / "3.tif")] == 1
    assert calls[str(tmp_path / "out")] == 1


def test_overwrite_spares_a_group_that_is_more_than_an_image(source, tmp_path):
    project = zarr.create_group(tmp_path / "project.zarr")
    project.create_array("tables/areas", data=np.arange(5))
    enhance_file(source / "a.png", tmp_path / "project.zarr/image.zarr")
    with pytest.raises(FileExistsError, match="is not an image"):
        enhance_file(source / "a.png", tmp_path / "project.zarr", overwrite=True)
    assert project["tables/areas"][4] == 4
    assert enhance_file(source / "a.png", tmp_path / "project.zarr/image.zarr", overwrite=True)


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege")
def test_folders_links_and_memory_that_fail_spare_the_rest(source, tmp_path, monkeypatch):
    def iterdir(folder, original=Path.iterdir):
        if folder.name == "locked":  # Permissions do not bind root, as which CI runs.
            raise PermissionError(13, "Permission denied")
        return original(folder)

    def run(plan, *arguments, original=loop.run, **options):
        if plan.layout.shape[0] > 24:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return original(plan, *arguments, **options)

    (source / "locked").mkdir()
    (source / "self.png").symlink_to("self.png")
    (source / "up").symlink_to(source)
    Image.fromarray(dark_photo(48, 32)).save(source / "a-large.png")
    monkeypatch.setattr(Path, "iterdir", iterdir)
    monkeypatch.setattr(loop, "run", run)
    with pytest.raises(ValueError, match=r"3 of 5.*\n.*large.*memory\n.*locked.*denied\n.*self"):
        enhance_file(source, tmp_path / "out")
    assert sorted(names((tmp_path / "out").iterdir())) == ["a.png", "b.png"]


def test_results_and_unknown_formats_in_a_folder_are_passed_over_and_named(source, tmp_path):
    (earlier,) = enhance_file(source / "a.png", source / "bright.jpg")
    (source / "c.oir").write_bytes(b"OLYMPUSRAWFORMAT" + bytes(500))
    with pytest.warns(UserWarning, match="passed over") as notes:
        assert names(enhance_file(source, tmp_path / "out")) == ["a.png", "b.png"]
    assert [str(note.message).rpartition(os.sep)[2] for note in notes] == ["c.oir", "bright.jpg"]
    assert enhance_file(earlier, tmp_path / "named.png", **NEUTRAL)


def test_formats_that_are_only_read_get_a_suffix_that_holds_them(source, tmp_path):
    write_fits(source / "c.fits", micrograph((2, 24, 32)))
    Image.fromarray(dark_photo(24, 32)).save(source / "d.avif")
    Image.fromarray(dark_photo(24, 32)[..., [0, 1, 2, 2]] * 9).save(source / "e.avif")
    Image.fromarray(dark_photo(24, 32)).save(source / "a.gif")
    shutil.copy(source / "b.png", source / "no suffix")
    written = names(enhance_file(source, tmp_path / "out", **NEUTRAL))
    assert written == [
        "a.gif.png",
        "a.png",
        "b.png",
        "c.ome.tif",
        "d.jpg",
        "e.png",
        "no suffix.png",
    ]
    assert read_record(tmp_path / "out/c.ome.tif")["architecture"] == "fluorescence"


def test_a_set_of_files_is_written_once_and_none_of_it_is_overwritten(data, tmp_path):
    source = Path(shutil.copytree(data / "formats/ome_one_file_per_plane", tmp_path / "in"))
    (output,) = enhance_file(source, tmp_path / "out", **NEUTRAL)
    assert tifffile.imread(output).shape == (5, 24, 18)
    with pytest.raises(ValueError, match="would change the input"):
        enhance_file(source / output.name, source / "multifile-Z2.ome.tiff", overwrite=True)
