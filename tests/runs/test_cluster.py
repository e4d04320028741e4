"""Arrays, folders, plates and stores on a dask cluster."""

import contextlib
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from distributed import Client, LocalCluster
from PIL import Image
from scenes import MODELS, dark_photo, image_for, micrograph

from lowlight_ext import analyze_files, enhance, enhance_file
from lowlight_ext.atomic import replacing
from lowlight_ext.cli import main
from lowlight_ext.formats import dispatch, pyramid
from lowlight_ext.pipeline import loop
from lowlight_ext.runs import spread

TUNED = Path(__file__).parents[1] / "stored/0.1.0/tuned.safetensors"


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            # Even without a dashboard it opens a port for HTTP, by default a fixed one.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Photos and a plate, under a path that means nothing in the workers' directory."""
    monkeypatch.chdir(tmp_path)
    (folder := Path("in")).mkdir()
    for seed, name in enumerate(["A01_w1", "A01_w2", "B01_w1", "B01_w2"]):
        tifffile.imwrite(folder / f"{name}.tif", micrograph((24, 32), 40 * (1 + seed), seed))
    Image.fromarray(dark_photo(24, 32)).save(folder / "photo.jpg")
    return folder


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(spread, "_PART_VALUES", 2**12)


def write_plate(path, **storage):
    """Two wells, each a pyramid of Z×Y×X."""
    root = zarr.create_group(path)
    for seed, well in enumerate(("A/1/0", "B/1/0")):
        stack, group = micrograph((5, 40, 60), 300, seed), root.create_group(well)
        for level, step in enumerate((1, 10)):
            group.create_array(
                str(level), data=stack[:, ::step, ::step], chunks=(3, 20, 20), **storage
            )
        axes = [{"name": name, "type": "space"} for name in "zyx"]
        multiscale = {"axes": axes, "datasets": [{"path": level} for level in "01"]}
        group.attrs["ome"] = {"version": "0.5", "multiscales": [multiscale]}


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize("model", MODELS)
def test_a_dask_array_comes_out_the_same(client, model):
    image = image_for(model)
    result = enhance(da.from_array(image, chunks=40), model=model, tile_size=64)
    assert np.array_equal(
        result.compute(scheduler=client), enhance(image, model=model, tile_size=64)
    )


def test_a_folder_comes_out_the_same_and_resumes(client, source):
    expected = enhance_file(source, "here")
    written = enhance_file(source, "there", scheduler=client)
    assert written == [Path("there", path.name) for path in expected]
    assert contents("there") == contents("here")
    written[1].unlink()
    arguments = ["enhance", "in", "-o", "there", "--scheduler", client.scheduler.address]
    assert main(arguments) == 1
    assert enhance_file(source, "there", resume=True, scheduler=client) == [written[1]]
    assert main([*arguments, "--resume"]) == 0
    assert contents("there") == contents("here")
    assert sorted(path.name for path in Path().iterdir()) == ["here", "in", "there"]


def test_a_recipe_comes_out_the_same(client, source):
    (source / "photo.jpg").unlink()
    for options in ({}, {"in_range": "image"}):
        recipe = analyze_files(source, scheduler=client, **options)
        assert recipe == analyze_files(source, **options)


def test_failures_warnings_and_weights_reach_across(client, source):
    Path("own.safetensors").write_bytes(TUNED.read_bytes())
    (source / "cut.jpg").write_bytes((source / "photo.jpg").read_bytes()[:-150])
    options = {"model": "own.safetensors", "in_range": (0, 2), "scheduler": client}
    with (
        pytest.raises(ValueError, match=r"1 of 2 .*\ncannot read .*cut"),
        pytest.warns(UserWarning, match=r"photo\.jpg: the recipe clips"),
    ):
        enhance_file(list(source.glob("*.jpg")), "out", **options)
    assert [*contents("out")] == [Path("photo.jpg")]


@pytest.mark.parametrize("storage", [{}, {"shards": (6, 40, 40)}, None])
def test_a_store_is_shared_among_the_workers(client, tmp_path, monkeypatch, storage):
    if storage is None:
        monkeypatch.setattr(pyramid, "_COARSEST_SIDE", 40)
        tifffile.imwrite(path := tmp_path / "in.tif", dark_photo(48, 128))
    else:
        write_plate(path := tmp_path / "in.zarr", **storage)
    (here,) = enhance_file(path, tmp_path / "here.zarr", tile_size=32)
    monkeypatch.delattr(loop, "run")
    options = {"tile_size": 32, "scheduler": client, "resume": True}
    (there,) = enhance_file(path, tmp_path / "there.zarr", **options)
    assert contents(there) == contents(here)
    assert enhance_file(path, there, **options) == []


def test_a_worker_waits_for_one_that_is_leaving(client, source):
    name = "A01_w1.tif"
    with (
        ThreadPoolExecutor(1) as pool,
        contextlib.suppress(InterruptedError),
        replacing(Path("out", name)),
    ):
        run = pool.submit(enhance_file, source, "out", scheduler=client)
        while not (run.done() or any(Path("out").glob("*.tif"))):
            time.sleep(0.01)
        raise InterruptedError
    assert run.result()[0].name == name


def test_without_dask_the_extra_is_named(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "lowlight_ext.runs.cluster", raising=False)
    monkeypatch.delattr("lowlight_ext.runs.cluster", raising=False)
    with pytest.raises(ValueError, match="extra `distributed`"):
        enhance_file(source, "out", scheduler="")


def test_an_unreachable_scheduler_is_refused_before_any_work(source):
    with (
        socket.socket() as unserved,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        unserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"cannot reach a dask scheduler at {address}"):
            enhance_file(source, "out", scheduler=address)
    for wrong in ("", 8786):
        with pytest.raises(TypeError, match="scheduler must be a dask Client or an address"):
            enhance_file(source, "out", scheduler=wrong)
    assert [*Path().iterdir()] == [source]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
def test_workers_that_cannot_see_the_files_are_refused_before_any_work(client, source):
    own = Path("/proc/self/cwd")
    with pytest.raises(OSError, match=f"the worker tcp://.* cannot see {own}/in: .* shared"):
        enhance_file(own / source, "out", scheduler=client)
    with pytest.raises(OSError, match="cannot see the output's folder"):
        enhance_file(source, own / "out", scheduler=client)
    assert [*Path().iterdir()] == [source]


def test_killed_workers_are_survived(client, source, tmp_path):
    """One dies with its file written but not reported, and one in the middle of a store."""

    def doom():
        def dying(original, name, is_due):
            def call(*arguments, **options):
                result = original(*arguments, **options)
                try:
                    if is_due(arguments):
                        (tmp_path / name).touch(exist_ok=False)
                        os._exit(1)
                except FileExistsError:
                    pass
                return result

            return call

        dispatch.write = dying(dispatch.write, "first", lambda _: True)
        loop.fill = dying(loop.fill, "second", lambda arguments: len(arguments) == 4)

    write_plate(source / "plate.zarr")
    enhance_file(source, "here", tile_size=32)
    client.run(doom)
    assert len(enhance_file(source, "there", tile_size=32, scheduler=client)) == 6
    assert Path("first").exists()
    assert Path("second").exists()
    assert contents("there") == contents("here")
