"""An output folder's recipes outlast their first inputs, and are never replaced unasked."""

import errno
import shutil
from pathlib import Path

import pytest
import tifffile
from scenes import micrograph

from lowlight_ext import Recipe, atomic, catalogue, enhance_file, read_record
from lowlight_ext.networks.store import weights_path
from lowlight_ext.runs import inventory, jobs, sharing


def image(name, photons):
    Path("in", name).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(f"in/{name}.tif", micrograph((48, 64), photons))


def ranges():
    return {str(read_record(path)["ranges"]) for path in Path("out").rglob("*.tif")}


def recipes():
    return {path: path.read_bytes() for path in Path("out").rglob("*.json")}


@pytest.fixture(autouse=True)
def _plate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, photons in {"control": 400, "treated": 100, "day2/a": 120, "day2/b": 90}.items():
        image(name, photons)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("in/treated.tif", "out"),
        ("in/treated.tif", "out/treated.tif"),
        ("in/day2", "out/day2"),
        (["in/treated.tif", "in/day2/a.tif"], "out"),
    ],
)
@pytest.mark.parametrize("changed", [False, True])
def test_wells_that_are_redone_get_the_plates_recipe(source, target, changed):
    enhance_file("in", "out")
    before, saved = ranges(), recipes()
    if changed:
        for name in ("treated", "day2/a", "day2/b"):
            image(name, 70)
    assert enhance_file(source, target, overwrite=True)
    assert (ranges(), recipes().keys()) == (before, saved.keys())


def test_a_well_that_was_added_later_needs_no_option_to_be_redone():
    enhance_file("in", "out")
    image("late", 60)
    enhance_file("in", "out", resume=True)
    Path("out/late.tif").unlink()
    saved = recipes()
    enhance_file("in/late.tif", "out")
    assert (len(ranges()), recipes()) == (1, saved)


def test_a_known_well_that_is_damaged_stops_no_new_one(monkeypatch):
    monkeypatch.setattr(inventory, "_KEPT_BYTES", 0)  # As with large files, the analysis finds it.
    enhance_file("in", "out")
    tifffile.imwrite("in/treated.tif", micrograph((48, 64)), compression="zlib")
    content = Path("in/treated.tif").read_bytes()
    Path("in/treated.tif").write_bytes(content[:-900] + bytes(400) + content[-500:])
    image("late", 80)
    with pytest.raises(ValueError, match=r"1 of 2 files failed:\ncannot read .*treated"):
        enhance_file(["in/treated.tif", "in/late.tif"], "out", overwrite=True)
    assert Path("out/late.tif").exists()
    assert len(ranges()) == 1


def test_other_options_for_some_wells_leave_the_plates_recipe():
    enhance_file("in", "out")
    saved = recipes()
    with pytest.warns(UserWarning, match="other options.* not compare.*control.tif, .*treated.tif"):
        enhance_file(["in/control.tif", "in/treated.tif"], "out", strength=0.5, overwrite=True)
    assert saved.items() < recipes().items()


@pytest.mark.parametrize("metadata", [False, True])
def test_a_well_that_is_redone_with_or_without_metadata_keeps_its_range(metadata):
    enhance_file("in", "out", metadata=not metadata)
    before = ranges()
    enhance_file("in/treated.tif", "out", metadata=metadata, overwrite=True)
    assert ranges() == before


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr"])
@pytest.mark.parametrize("photons", [None, 1500])
def test_a_plate_that_is_stopped_as_it_is_redone_has_one_range(
    monkeypatch, caplog, suffix, photons
):
    def stop_at_the_second(job, *arguments, original=jobs.Job.conversion):
        if "control" not in job.target.name:
            raise KeyboardInterrupt
        return original(job, *arguments)

    def found(ending):
        return [str(read_record(path)["ranges"]) for path in Path("out").rglob(f"*{ending}")]

    enhance_file("in", "out", suffix=suffix)
    before = found(suffix)
    if photons:
        image("control", photons)
    with monkeypatch.context() as patch, caplog.at_level("INFO", "lowlight_ext"):
        patch.setattr(jobs.Job, "conversion", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            enhance_file("in", "out", suffix=suffix, overwrite=True)
    assert len(set(found(suffix))) == 1
    assert found(".lowlight-old") == (before[1:] if photons else [])
    assert (".lowlight-old" in caplog.text) == bool(photons)
    enhance_file("in", "out", suffix=suffix, resume=True)
    assert (len(found(suffix)), len(set(found(suffix))), found(".lowlight-old")) == (4, 1, [])


def test_the_recipe_outlasts_all_its_inputs_and_outputs():
    enhance_file("in", "out")
    before = ranges()
    shutil.rmtree("in")
    for path in Path("out").rglob("*.tif"):
        path.unlink()
    for names in ("c", "de"):
        for name in names:
            image(name, 80)
        assert len(enhance_file("in", "out", resume=True)) == len(names)
    enhance_file("in", "out", overwrite=True)
    assert (ranges(), len(recipes())) == (before, 1)


def test_added_files_that_saturate_are_named_and_the_advice_works():
    enhance_file("in", "out")
    before = ranges()
    image("fits", 300)
    image("glaring", 1200)
    with pytest.warns(
        UserWarning, match=r"saturates 1 of 2 added files: in.glaring.tif.*overwrite"
    ):
        enhance_file("in", "out", resume=True)
    assert ranges() == before
    enhance_file("in", "out", overwrite=True)
    assert len(ranges() - before) == len(ranges()) == len(recipes()) == 1


@pytest.mark.parametrize("other", ["in", ["in/control.tif", "in/treated.tif"]])
def test_two_runs_at_once_end_with_one_recipe(monkeypatch, other):
    def overtaken(*arguments, original=sharing.analyze_group):
        monkeypatch.setattr(sharing, "analyze_group", original)
        written.extend(enhance_file(other, "out", resume=True))
        return original(*arguments)

    written = []
    monkeypatch.setattr(sharing, "analyze_group", overtaken)
    written.extend(enhance_file("in", "out", resume=True))
    assert sorted(written) == sorted(Path("out").rglob("*.tif"))
    assert (len(written), len(ranges()), len(recipes())) == (4, 1, 1)


def test_a_resumed_run_waits_for_a_file_that_another_is_writing(monkeypatch):
    enhance_file("in", "theirs")
    other = atomic.replacing(Path("out/treated.tif"))
    shutil.copy("theirs/treated.tif", other.__enter__())
    monkeypatch.setattr(atomic.time, "sleep", lambda _: other.__exit__(None, None, None))
    written = enhance_file("in", "out", resume=True)
    assert [path.stem for path in written] == ["control", "a", "b"]


def test_nothing_is_written_without_its_recipe(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(atomic, "write_bytes", full)
    with pytest.raises(ValueError, match=r"4 of 4.*\n.*cannot write the shared recipe: No space"):
        enhance_file("in", "out")
    assert not ranges()


def test_a_plate_keeps_its_weights_when_newer_ones_ship(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(catalogue.DEFAULTS, "fluorescence", "9a466b962d82")
        enhance_file("in", "out")
    image("late", 80)
    image("late_GFP", 80)
    written = enhance_file("in", "out", resume=True)
    assert [read_record(path)["model_hash"][:12] for path in written] == ["9a466b962d82"] * 2
    assert enhance_file("in", "out", resume=True) == []


def test_the_saved_recipe_finds_the_users_weights():
    shutil.copy(weights_path("fluorescence"), "mine.safetensors")
    enhance_file("in", "out", model="mine.safetensors")
    assert Path(Recipe.load("out/lowlight-recipe.json").model).samefile("mine.safetensors")
    Path("mine.safetensors").rename("moved.safetensors")
    assert enhance_file("in", "out", model="moved.safetensors", resume=True) == []
