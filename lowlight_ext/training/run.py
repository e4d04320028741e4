"""A training run, from the user's arguments to the files that it leaves."""

import math
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from tqdm.auto import tqdm

from lowlight_ext import catalogue
from lowlight_ext.atomic import write_bytes
from lowlight_ext.engine import choose_device, exclusive, learning
from lowlight_ext.formats.comparison import save_comparison
from lowlight_ext.networks import ARCHITECTURES, Fluorescence, Network, load_network
from lowlight_ext.networks.store import read_file, serialise, weights_path
from lowlight_ext.pipeline.api import enhance
from lowlight_ext.training import (
    checkpoint,
    estimator,
    fluorescence,
    photo,
    polynet,
    report,
    selfennet,
)
from lowlight_ext.training.adapting import Adaptation
from lowlight_ext.training.checkpoint import Progress, State
from lowlight_ext.training.loop import Budget, Loop, share_budget
from lowlight_ext.training.sources import Images, describe, files_in, fingerprint, first_picture
from lowlight_ext.training.stage import Setting, Stage

Watch = Callable[[float, list[Progress]], bool | None]

_SECONDS_BETWEEN_CHECKPOINTS = 20
_FINE_TUNING_RATE = 0.3
_NEWEST = {"fluorescence": {"neighbours": 3}}
_ROLES = {
    "photo": ("lit", "brackets", "noisy", "clean", "finished", "night"),
    "colour-noise": ("lit", "brackets", "noisy", "clean", "finished"),
    "fluorescence": ("lit",),
    "noise": ("lit",),
}
_STAGES: dict[str, Callable[[Any, Setting], list[Stage]]] = {
    "photo": photo.stages,
    "fluorescence": fluorescence.stages,
    "noise": estimator.for_micrographs,
    "colour-noise": estimator.for_photos,
    "selfennet": selfennet.stages,
    "polynet": polynet.stages,
}


def train(
    model: str,
    *,
    low: Images | None = None,
    high: Images | None = None,
    output: str | os.PathLike[str],
    val_low: Images | None = None,
    val_high: Images | None = None,
    lit: Images | None = None,
    brackets: Images | None = None,
    noisy: Images | None = None,
    clean: Images | None = None,
    finished: Images | None = None,
    night: Images | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    init: str | os.PathLike[str] | None = None,
    schedule: Literal["cpu", "paper"] = "cpu",
    device: str = "auto",
    mixed_precision: bool | None = None,
    data_name: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    watch: Watch | None = None,
    **architecture: int,
) -> Path:
    """Train a model, and return the path of its weights.

    A run that was cut short goes on from its checkpoint when it is called again.

    Parameters
    ----------
    model : "photo", "fluorescence", "selfennet" or "polynet"
    low, high : folder, file, or sequence of arrays
        Dark and well-lit images. `photo` and `polynet` need pairs, matched by file stem or by
        position; `selfennet` never pairs them. With `low`, `fluorescence` is adapted to those
        noisy images, with `high` as their long exposures if there are any, and keeps its starting
        weights unless that helps. `high` alone are clean images, to add to its generated ones.
    output : path
        The weights file. A loss curve and a before/after picture are left beside it.
    val_low, val_high : folder, or sequence of arrays
        Held-out images. The weights that do best on them are kept.
    lit, brackets, noisy, clean, finished, night : folder, or sequence of arrays
        More for `photo` to learn from: well-lit photos; a subfolder of exposures for each scene,
        with its reference named `fused`, or an array of them with that last; noisy photos with
        their clean twins; finished photos, which may be small; and night photos. With held-out
        images, every sixth scene of these is held out too.
    steps, minutes : number
        The budget of all stages together. With both, the first to run out counts.
    seed : int
    init : name or path
        Weights to fine-tune, at a lower learning rate unless options add layers to them.
    schedule : "cpu" or "paper"
        The papers' schedules take days on a GPU.
    device : str
    mixed_precision : bool
        Convolve in bfloat16. By default only on GPUs that have it.
    data_name : str
        What to call the training data in the file's metadata.
    overwrite : bool
        Replace `output`, and start afresh in spite of a checkpoint.
    progress : bool
        Show a progress bar.
    watch : function
        Called after each step with the share done and the reports so far. If it returns True,
        the run stops and writes its best weights.
    **architecture
        `degree` and `branches` for `polynet`; `grid` for `selfennet`; `neighbours` for
        `fluorescence`.
    """
    _check_arguments(model, steps, minutes, seed, schedule)
    target = Path(output)
    resume_from = checkpoint.checkpoint_path(target)
    roles = {"lit": lit, "brackets": brackets, "noisy": noisy, "clean": clean}
    roles |= {"finished": finished, "night": night}
    extra = {role: images for role, images in roles.items() if images is not None}
    if foreign := [role for role in extra if role not in _ROLES.get(model, ())]:
        raise TypeError(f"{model} takes no {' or '.join(foreign)} images")
    _refuse_inputs(target, [low, high, val_low, val_high, *extra.values()])
    if target.is_dir() or (target.exists() and not overwrite and not resume_from.exists()):
        raise FileExistsError(f"{target} exists; choose another output, or overwrite it")
    setting = Setting(low, high, seed, choose_device(device), schedule == "paper", extra)
    validation = None
    if val_low is not None or val_high is not None:
        setting = replace(setting, split="training")
        validation = replace(setting, low=val_low, high=val_high, seed=seed + 1, split="validation")
    adapting = model == "fluorescence" and low is not None
    init = model if adapting and init is None else init
    network = _initial_model(model, init, architecture, setting)
    fine_tuning = init is not None and not _grows(load_network(init), network)
    resumed = resume_from.exists() and not overwrite
    if resumed and (saved_network := _learning(resume_from)).architecture == model:
        # An earlier release may have built another network for the same command.
        network = saved_network
    device_lock = exclusive(setting.device)
    with device_lock:
        network.to(setting.device)
    adaptation = None
    held_out: Sequence[Stage | None]
    if adapting:
        assert isinstance(network, Fluorescence)
        assert init is not None
        adaptation = Adaptation(network, init, setting, validation)
        stage, twin = adaptation.stages()
        stages, held_out = [stage], [twin]
    else:
        stages = _STAGES[model](network, setting)
        held_out = _STAGES[model](network, validation) if validation else [None] * len(stages)
        if fine_tuning:
            stages = [stage.slowed(_FINE_TUNING_RATE) for stage in stages]
    if mixed_precision is None:
        on_gpu = setting.device.type == "cuda"
        mixed_precision = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)

    given = {"low": low, "high": high, "val-low": val_low, "val-high": val_high, "init": init}
    options = {"steps": steps, "minutes": minutes, "seed": seed, "schedule": schedule}
    notes = {
        "training_data": data_name or describe(low, high),
        "data_digest": fingerprint(low, high, val_low, val_high, *extra.values()),
        "command": _command(model, given | extra, options | architecture, mixed_precision),
    }
    with device_lock:
        state = checkpoint.restore(resume_from, network, notes) if resumed else State()

    def save(state: State) -> None:
        with device_lock:
            checkpoint.save(resume_from, network, state, notes)

    save(state)  # Fails now if it would fail later.
    plan = list(zip(stages, held_out, share_budget(stages, steps, minutes), strict=True))
    with learning(network, setting.device):
        loop = Loop(seed, setting.device, mixed_precision)
        state, stopped = _run_stages(loop, plan, state, save, watch, progress=progress)

    with device_lock:
        if adaptation:
            notes["verdict"] = adaptation.settle()
        write_bytes(target, serialise(network, notes))
    if adaptation and progress:
        print(notes["verdict"])
    if not stopped:
        resume_from.unlink()
    report.save_losses(target.with_name(f"{target.stem}-loss.png"), state.history)
    if adaptation:
        save_comparison(_preview_path(target), *adaptation.before_and_after(target))
    elif model in catalogue.MODELS:
        _save_preview(target, val_low if val_low is not None else low, setting.device)
    return target


def verdict(weights: str | os.PathLike[str]) -> str | None:
    """Return in plain words what adapting gained, or None if these weights were not adapted."""
    return read_file(weights_path(weights))[1].get("verdict")


def _run_stages(
    loop: Loop,
    plan: Sequence[tuple[Stage, Stage | None, Budget]],
    state: State,
    save: Callable[[State], None],
    watch: Watch | None,
    *,
    progress: bool,
) -> tuple[State, bool]:
    """Run each stage against its held-out twin. Also return whether `watch` stopped the run."""
    ends = np.cumsum([0, *(stage.steps for stage, _, _ in plan)])
    saved, stopped = time.monotonic(), False
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, disable=not progress, bar_format=layout, mininterval=1) as bar:
        while state.stage < len(plan) and not stopped:
            stage, held_out, budget = plan[state.stage]
            bar.set_description(stage.name)
            for done in loop.run(stage, held_out, budget, state):
                overall = float(np.interp(state.stage + done, range(len(ends)), ends / ends[-1]))
                bar.update(overall - bar.n)
                stopped = bool(watch and watch(overall, state.history))
                if stopped or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                    save(state)
                    saved = time.monotonic()
                if stopped:
                    break
            if state.best_weights:
                with exclusive(loop.device):
                    stage.module.load_state_dict(state.best_weights)
            state = State(stage=state.stage + 1, history=state.history)
    return state, stopped


def _check_arguments(
    model: str, steps: int | None, minutes: float | None, seed: int, schedule: str
) -> None:
    if model not in _STAGES:
        raise ValueError(f"unknown model '{model}': pass one of {', '.join(_STAGES)}")
    for name, value in (("steps", steps), ("minutes", minutes)):
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be above 0, not {value}")
    if seed < 0:
        raise ValueError(f"seed must be 0 or more, not {seed}")
    schedules = ("cpu", "paper") if model in ("selfennet", "polynet") else ("cpu",)
    if schedule not in schedules:
        raise ValueError(f"schedule for {model} must be {' or '.join(schedules)}, not '{schedule}'")


def _refuse_inputs(target: Path, collections: list[Images | None]) -> None:
    folders = [Path(each) for each in collections if isinstance(each, str | os.PathLike)]
    if target.exists() and any(target.samefile(f) for each in folders for f in files_in(each)):
        raise ValueError(f"{target} is an input: choose another output")


def _initial_model(
    name: str, init: str | os.PathLike[str] | None, options: dict[str, int], setting: Setting
) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(setting.seed)
        if unknown := options.keys() - ARCHITECTURES[name]().config.keys():
            raise TypeError(f"{name} has no option {', '.join(sorted(unknown))}")
        start = None if init is None else _learning(init)
        if start is None:
            full_resolution = {"grid": 1} if name == "selfennet" and setting.paper else {}
            return ARCHITECTURES[name](**full_resolution | _NEWEST.get(name, {}) | options)
        if start.architecture == name:
            # An option may add layers, which start afresh, but cannot change any.
            model = ARCHITECTURES[name](**start.config | options)
            shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
            if all(shapes.get(key) == t.shape for key, t in start.state_dict().items()):
                model.load_state_dict(start.state_dict(), strict=False)
                return model
    raise ValueError(f"init: {init} holds {start.architecture} {start.config}, not this model")


def _learning(weights: str | os.PathLike[str]) -> Network:
    if (network := load_network(weights)).is_earlier:
        raise ValueError(
            f"{weights} holds the {network.architecture} model of an earlier release, which still "
            f"enhances (--model) but no longer trains: start anew from --init "
            f"{network.architecture}, with another output"
        )
    return network


def _grows(start: Network, network: Network) -> bool:
    """Return whether it has parts that the starting weights have not learnt to use."""
    return start.config != network.config or start.has_new_inputs


def _command(name: str, paths: dict[str, Any], options: dict[str, Any], mixed: bool) -> str:
    """Word the call as a command. Paths are cut to their last part, as weights get passed on."""
    words = ["lowlight", "train", name]
    for flag, value in paths.items():
        if value is not None:
            is_path = isinstance(value, str | os.PathLike)
            words += [f"--{flag}", Path(value).name if is_path else "<arrays>"]
    for flag, value in options.items():
        if value is not None:
            words += [f"--{flag}", str(value)]
    return shlex.join(words + ["--mixed-precision"] * mixed)


def _save_preview(weights: Path, low: Images | None, device: torch.device) -> None:
    before = fluorescence.preview() if low is None else first_picture(low)
    after = enhance(before, model=weights, device=str(device))
    save_comparison(_preview_path(weights), before, after)


def _preview_path(weights: Path) -> Path:
    return weights.with_name(f"{weights.stem}-preview.png")
