import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scenes import MODELS, cells, dark_photo, image_for, well_lit

from lowlight_ext import enhance, train
from lowlight_ext.networks import load_network
from lowlight_ext.training import loop, patches, run
from lowlight_ext.training.photo.sets import open_sets
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.stage import Setting

LOW, HIGH = [dark_photo(), dark_photo(70, 90) // 2], [well_lit(), well_lit(70, 90)]
every_model = pytest.mark.parametrize("model", MODELS)


def images(model, low=LOW, high=HIGH):
    if model != "fluorescence":
        return {"low": low, "high": high}
    return {"low": None, "high": [cells(), cells((70, 90))] if high is HIGH else high}


@pytest.fixture
def folders(tmp_path):
    """Pairs of mixed sizes, depths, colours and suffixes, among stray files."""
    for role, (first, second) in (("low", LOW), ("high", HIGH)):
        folder = tmp_path / role
        folder.mkdir()
        Image.fromarray(first).save(folder / ("a.PNG" if role == "low" else "a.jpg"))
        tifffile.imwrite(folder / "é b.tif", second[..., 1] * np.uint16(257))
        Image.fromarray(second[:5, :9]).save(folder / "tiny.png")
        (folder / ".DS_Store").write_bytes(b"\0")
        (folder / "Thumbs.db").write_bytes(b"\0")
    return {"low": tmp_path / "low", "high": tmp_path / "high"}


@pytest.mark.parametrize(
    ("model", "stage", "falling"),
    [
        ("photo", 0, ["log_error", "ssim"]),
        ("photo", 1, ["error", "shape"]),
        ("fluorescence", 0, ["log_error"]),
        ("polynet", 0, ["ssim"]),
        ("selfennet", 0, ["self_supervision", "enhanced", "well_lit"]),
        ("selfennet", 1, ["gradient", "fidelity", "untouched"]),
    ],
)
def test_each_loss_can_be_driven_down(model, stage, falling):
    setting = Setting(**images(model), seed=0, device=torch.device("cpu"), paper=False)
    for name in falling:
        network = run._initial_model(model, None, {}, setting)
        own = run._STAGES[model](network, setting)[stage]
        optimiser, losses = torch.optim.Adam(own.module.parameters(), 2e-4), []
        for _ in range(5):
            optimiser.zero_grad()
            loss = own.loss(0, np.random.default_rng(0))[name]
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        assert losses[-1] < losses[0], name


def test_a_short_run_learns(tmp_path, monkeypatch):
    monkeypatch.setattr("lowlight_ext.training.loop._VALIDATION_BATCHES", 1)
    history = []

    def watch(_, reports):
        history[:] = reports

    options = {"val_low": LOW, "val_high": HIGH, "branches": 1, "watch": watch}
    train("polynet", low=LOW, high=HIGH, output=tmp_path / "w", steps=30, **options)
    validation = [report.validation for report in history if report.validation]
    assert validation[-1] < 0.9 * validation[0]


@every_model
def test_fine_tuning_on_ordinary_folders(model, folders, tmp_path):
    output = tmp_path / "new" / "w.safetensors"
    train(model, **images(model, **folders), output=output, steps=3, init=model)
    names = sorted(path.name for path in output.parent.iterdir())
    assert names == ["w-loss.png", "w-preview.png", "w.safetensors"]
    assert load_network(output).digest != load_network(model).digest
    tuned, shipped = (enhance(image_for(model), model=each) for each in (output, model))
    assert tuned.mean() == pytest.approx(shipped.mean(), rel=0.3)
    assert str(tmp_path).encode() not in output.read_bytes()


@every_model
def test_a_killed_run_resumes_to_the_same_weights(model, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "_CLIP", 0.1)  # So that every step depends on the restored moments.
    options, shares = images(model) | {"steps": 12, "seed": 3}, []

    def die(share, _):
        if share > 0.7:
            raise KeyboardInterrupt

    train(model, output=tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(model, output=tmp_path / "cut", watch=die, **options)
    assert not (tmp_path / "cut").exists()
    with pytest.raises(ValueError, match="from another run"):
        train(model, output=tmp_path / "cut", **options | {"seed": 4})
    train(model, output=tmp_path / "cut", watch=lambda share, _: shares.append(share), **options)
    assert min(shares) > 0.7
    assert load_network(tmp_path / "cut").digest == load_network(tmp_path / "whole").digest


def test_12_bit_pairs_teach_as_their_8_bit_twins(tmp_path):
    losses = []
    for factor, dtype in ((1, np.uint8), (4095 / 255, np.uint16)):
        low, high = ([(each * factor).round().astype(dtype)] for each in (dark_photo(), well_lit()))
        reports = []
        options = {"steps": 2, "watch": lambda _, history, kept=reports: kept.extend(history)}
        train("polynet", low=low, high=high, output=tmp_path / dtype.__name__, **options)
        losses.append(reports[0].losses)
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_other_images_of_the_same_number_do_not_resume_a_run(tmp_path):
    options = {"high": [well_lit()], "steps": 4, "output": tmp_path / "w"}
    train("polynet", low=[dark_photo()], watch=lambda *_: True, **options)
    with pytest.raises(ValueError, match="from another run"):
        train("polynet", low=[dark_photo() * 2], **options)


@every_model
@pytest.mark.parametrize("level", [0, 40])
def test_black_and_grey_batches_stay_finite(model, level, tmp_path):
    flat = [np.full((32, 32, 3), level, np.uint8)]
    output = train(model, **images(model, flat, flat), output=tmp_path / "w", steps=3)
    assert np.isfinite(
        enhance(image_for(model), model=output, dtype=float, in_range=(0, 255))
    ).all()


@every_model
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_mixed_precision_gives_about_the_same_losses(model, kind, tmp_path):
    if kind == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    losses = {}
    for mixed in (False, True):
        train(
            model,
            **images(model),
            output=tmp_path / f"{mixed}.safetensors",
            steps=2,
            device="cuda" if kind == "gpu" else "cpu",
            mixed_precision=mixed,
            progress=False,
            watch=lambda _, history, mixed=mixed: losses.update({mixed: history[0].losses}),
        )
    assert losses[True] == pytest.approx(losses[False], rel=0.1, abs=0.01)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_CHECKPOINTS", 0)

    def spoil(*_):
        monkeypatch.setattr("lowlight_ext.ops.ssim", lambda x, _: x.sum() * np.nan)

    with pytest.raises(FloatingPointError, match="step 2"):
        train("polynet", low=LOW, high=HIGH, output=tmp_path / "w", steps=5, watch=spoil)
    assert enhance(dark_photo(), model=tmp_path / "w.checkpoint").mean() > 50


def test_a_time_budget_and_a_stop_end_the_run(tmp_path):
    for name, options in {"timed": {"minutes": 0.002}, "stop": {"watch": lambda *_: True}}.items():
        output = train("polynet", low=LOW, high=HIGH, output=tmp_path / name, **options)
        assert load_network(output).architecture == "polynet"


def test_the_papers_schedule_computes_the_exponent_at_full_resolution(tmp_path):
    options = {"output": tmp_path / "w", "schedule": "paper", "watch": lambda *_: True}
    assert load_network(train("selfennet", low=LOW, high=HIGH, **options)).grid == 1


def test_memory_does_not_grow_with_the_number_of_images():
    pool = patches.Patches(Examples(("high", [well_lit(8, 8)] * 500)), [0])
    for step in range(0, 3000, 10):
        pool.draw(step, np.random.default_rng(step), 8, 8)
    assert len(pool._pool) <= 64


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda low: (shutil.rmtree(low), low.mkdir()), "low holds no images"),
        (lambda low: (low / "tiny.png").unlink(), "tiny.png has no partner"),
        (lambda low: Image.new("L", (3, 3)).save(low / "tiny.png"), "tiny.png is 3×3"),
        (lambda low: (low / "tiny.png").write_text("text"), "cannot read .*tiny.png"),
    ],
)
def test_bad_folders_are_named_before_training(folders, tmp_path, spoil, cause):
    spoil(folders["low"])
    with pytest.raises(ValueError, match=cause):
        train("polynet", **folders, output=tmp_path / "w")
    assert not list(tmp_path.glob("w*"))


@pytest.fixture
def brackets(tmp_path):
    for scene in range(4):
        (folder := tmp_path / f"brackets/{scene}").mkdir(parents=True)
        for name, divisor in (("0", 9), ("1", 3), ("fused", 1)):
            Image.fromarray(well_lit(40 + scene, 48) // divisor).save(folder / f"{name}.png")
    return tmp_path / "brackets"


def test_brackets_may_be_arrays(brackets):
    scenes = [
        np.array([Image.open(file) for file in sorted(folder.iterdir())])
        for folder in sorted(brackets.iterdir())
    ]
    settings = (
        Setting(LOW, HIGH, 0, torch.device("cpu"), False, {"brackets": x})
        for x in (brackets, scenes)
    )
    files, arrays = (open_sets(each).brackets for each in settings)
    assert len(files) == len(arrays) == 8
    for number in range(8):
        assert np.array_equal(*([x.pixels for x in each[number]] for each in (files, arrays)))


def test_photo_holds_out_whole_scenes_of_its_further_sets(brackets):
    def heights(split):
        extra = {"brackets": brackets, "lit": [well_lit(20 + i, 30) for i in range(4)]}
        sets = open_sets(Setting(LOW, HIGH, 0, torch.device("cpu"), False, extra, split))
        return [
            len(each[i][0].pixels) for each in (sets.brackets, sets.lit) for i in range(len(each))
        ]

    assert heights("validation") == [43, 43, 23]
    assert sorted(heights("training") + heights("validation")) == sorted(heights("all"))


def test_photo_trains_on_all_its_sets_and_names_what_is_missing(brackets, tmp_path):
    given = {"low": LOW, "high": HIGH, "steps": 2, "output": tmp_path / "w", "brackets": brackets}
    with pytest.raises(ValueError, match="`clean`"):
        train("photo", noisy=LOW, **given)
    with pytest.raises(TypeError, match="polynet takes no brackets"):
        train("polynet", **given)
    weights = train("photo", lit=HIGH, noisy=LOW, clean=LOW, init="photo", **given)
    assert enhance(dark_photo(), model=weights).mean() > 50
    (brackets / "2/fused.png").unlink()
    with pytest.raises(ValueError, match="2 must hold some frames, and one image named fused"):
        train("photo", overwrite=True, **given)
