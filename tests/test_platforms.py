"""Where systems differ. `make platform-check` runs these under Wine as well."""

import contextlib
import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import files
import numpy as np
import pytest
import tifffile
import torch
from op_cases import assert_matches_reference, inputs_for
from PIL import Image
from scenes import dark_photo, micrograph

from lowlight_ext import _native, analyze, engine, enhance, enhance_file, read_record
from lowlight_ext.cli import main
from lowlight_ext.engine import kernels, race
from lowlight_ext.networks.layers import Conv
from lowlight_ext.ops import native

STACK = micrograph((3, 2, 24, 40))
WRITERS = {
    "a.png": lambda path: files.write_picture(path, dark_photo(24, 32)),
    "a.jpg": lambda path: files.write_picture(path, dark_photo(24, 32)),
    "a.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "a.ome.tif": lambda path: tifffile.imwrite(
        path, STACK, compression="zlib", photometric="minisblack", metadata={"axes": "ZCYX"}
    ),
    "a.stk": lambda path: files.write_stk(path, STACK[:, 0]),
    "a.lif": lambda path: files.write_lif(path, [("stack", STACK, "ZCYX")]),
    "a.fits": lambda path: files.write_fits(path, STACK[0]),
    "a.czi": lambda path: files.write_czi(path, STACK),
    "a.dv": lambda path: files.write_deltavision(path, STACK[None]),
    "a.ims": lambda path: files.write_imaris(path, STACK.swapaxes(0, 1)),
}
FOREIGN = "Größe é 細胞 σ"


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_with_a_foreign_name_is_read_and_then_let_go(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (folder := tmp_path / FOREIGN).mkdir()
    source = (tmp_path / name).rename(folder / f"{FOREIGN} {name}")
    (output,) = enhance_file(source, folder / "out")
    assert output.name.startswith(FOREIGN)
    assert read_record(output)["ranges"]
    # Windows refuses these while anything holds a file open, or mapped.
    output.unlink()
    source.unlink()
    folder.rename(tmp_path / "moved")


@pytest.mark.parametrize("name", ["b.png", "b.ome.tif", "b.zarr"])
def test_long_paths(tmp_path, name):
    # Wine 8 cannot resolve a path of over 260 characters, the staging folder's included.
    folder, length = tmp_path, 190 if "WINEPREFIX" in os.environ else 300
    while len(str(folder)) < length:
        folder /= FOREIGN
    folder.mkdir(parents=True)
    tifffile.imwrite(folder / "a.tif", micrograph((24, 32)))
    (output,) = enhance_file(folder / "a.tif", folder / name)
    assert enhance_file(output, folder / "again.tif")


@pytest.mark.parametrize(("name", "held"), [("b.tif", "b.tif"), ("b.zarr", "b.zarr/zarr.json")])
def test_an_output_that_a_viewer_holds_open_is_replaced_or_else_kept(
    tmp_path, monkeypatch, capsys, name, held
):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", micrograph((24, 32)))
    enhance_file("a.tif", name)
    before = read_record(name)
    with Path(held).open("rb"):
        status = main(["enhance", "a.tif", "-o", name, "--overwrite", "--strength", "2"])
    assert status == 0 or sys.platform == "win32"
    assert (read_record(name) == before) == (status == 1)
    assert ("another program" in capsys.readouterr().err) == (status == 1)
    enhance_file("a.tif", name, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", name]


def test_a_console_that_lacks_a_character_gets_an_escape(tmp_path):
    Image.fromarray(dark_photo(24, 32)).save(tmp_path / f"{FOREIGN}.png")
    command = [sys.executable, "-m", "lowlight_ext", "info", "."]
    environment = os.environ | {"PYTHONIOENCODING": "cp437"}
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment).decode("cp437")
    assert "Größe é \\u7d30\\u80de σ.png" in printed
    assert "24\\xd732" in printed


def test_a_spawned_process_gives_the_same_pixels():
    image = micrograph()
    work = functools.partial(enhance, recipe=analyze(image))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_allclose(pool.submit(work, image).result(), work(image), atol=1)


def test_a_torch_without_its_thread_pool_gives_a_warning_and_right_values():
    with pytest.warns(RuntimeWarning, match="one thread .* torch_parallel_for"):
        native._borrow_threads(_native.__file__)
    try:
        assert_matches_reference("ssim", inputs_for("ssim", (2, 3, 100, 130)))
    finally:
        native._borrow_threads(native._THREAD_POOL)


@pytest.fixture
def unmeasured(monkeypatch):
    monkeypatch.setattr(kernels, "UNMEASURED", {_native.instruction_set()})
    race._kernels_win.cache_clear()
    yield
    race._kernels_win.cache_clear()


@pytest.mark.usefixtures("unmeasured")
@pytest.mark.parametrize(("ours", "is_native"), [(0.5, True), (1.1, True), (2, False)])
def test_one_measurement_chooses_the_engine_where_we_have_none(monkeypatch, ours, is_native):
    timed = []

    def seconds(layer, x):
        timed.append(layer(x))
        return 1 if isinstance(layer, Conv) else ours

    monkeypatch.setattr(race, "_seconds", seconds)
    for _ in range(2):
        (layer,) = engine.prepare(torch.nn.Sequential(Conv(3, 3)), torch.device("cpu"))
        assert isinstance(layer, Conv) != is_native
        assert len(timed) == 2 * race._ROUNDS
    torch.testing.assert_close(timed[-2], timed[-1], rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "setting", [contextlib.nullcontext, lambda: torch.device("meta"), lambda: torch.autocast("cpu")]
)
def test_the_measurement_runs_whatever_the_callers_settings_and_draws_no_numbers(setting):
    state = torch.get_rng_state()
    with setting():
        assert len(race.measure()) == 2
    assert torch.equal(torch.get_rng_state(), state)


def test_the_kernels_find_the_vectors_that_numpy_finds():
    found = np._core._multiarray_umath.__cpu_features__
    needs = {"neon": ["ASIMD"], "avx2": ["AVX2", "FMA3"], "avx512": ["AVX512F", "AVX512BW"]}
    expected = {name for name, each in needs.items() if all(map(found.get, each))}
    assert set(_native.instruction_sets()) - {"baseline"} == expected
