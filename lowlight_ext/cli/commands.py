"""What each subcommand does: a call to the library, and a few lines of report."""

import itertools
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lowlight_ext as lowlight
from lowlight_ext.atomic import replacing, write_bytes
from lowlight_ext.catalogue import MODELS


def demo(output: Path | None = None, model: str = "auto", overwrite: bool = False) -> None:
    from lowlight_ext.formats.comparison import save_comparison
    from lowlight_ext.samples import dim_photo

    if output is None:
        names = (Path(f"lowlight-demo{f'-{n}' * (n > 1)}.png") for n in itertools.count(1))
        output = next(name for name in names if overwrite or not name.exists())
    _check_output(output, overwrite, [Path(model)])
    before = dim_photo()
    save_comparison(output, before, lowlight.enhance(before, model=model))
    print(f"Wrote {output}: before on the left, after on the right.")


def enhance(inputs: list[Path], output: Path, recipe: Path | None = None, **options: Any) -> None:
    loaded = lowlight.Recipe.load(recipe) if recipe else None
    lowlight.enhance_file(inputs, output, recipe=loaded, **options)


def analyze(inputs: list[Path], output: Path, overwrite: bool = False, **options: Any) -> None:
    from lowlight_ext.runs.api import image_paths
    from lowlight_ext.runs.failures import writing

    if output.exists():
        _check_output(output, overwrite, [*image_paths(inputs), Path(options.get("model", ""))])
    options.pop("tile_size", None)
    recipe = lowlight.analyze_files(inputs, **options)
    with writing(output), replacing(output, overwrite=overwrite) as partial:
        partial.write_bytes(recipe.encoded(output.parent))
    print(f"Wrote {output}. {recipe.methods()}")


def train(model: str, **options: Any) -> None:
    from lowlight_ext.training import verdict

    weights = lowlight.train(model, **options)
    if not options.get("progress", True) and (words := verdict(weights)):
        print(words)
    print(f"Wrote {weights}, a loss curve{' and a preview' * (model in MODELS)}.")


def evaluate(
    low: Path,
    high: Path | None = None,
    niqe: Path | None = None,
    csv: Path | None = None,
    json: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    from lowlight_ext import evaluation
    from lowlight_ext.runs.api import image_paths

    inputs = image_paths([path for path in (low, high, niqe) if path])
    for path in filter(None, (csv, json)):
        _check_output(path, overwrite, [*inputs, Path(options.get("model", ""))])
    if csv and json and csv.resolve() == json.resolve():
        raise ValueError(f"--csv and --json both name {csv}")
    rows = evaluation.evaluate(low, high, niqe, **options)
    print(evaluation.as_table(rows))
    if csv:
        write_bytes(csv, evaluation.as_csv(rows))
    if json:
        write_bytes(json, evaluation.as_json(rows))


def export(model: str, output: Path, overwrite: bool = False, **options: Any) -> None:
    _check_output(output, overwrite, [Path(model)])
    print(f"Wrote {lowlight.export(model, output, overwrite=overwrite, **options)}.")


def info(inputs: list[Path] | None = None, **options: Any) -> None:
    if inputs:
        _describe_files(inputs, **options)
    else:
        _describe_installation()


def _describe_files(
    inputs: list[Path], axes: str | None = None, channel_pattern: str | None = None, **options: Any
) -> None:
    from lowlight_ext.options import Options
    from lowlight_ext.runs import inventory
    from lowlight_ext.runs.channels import checked_pattern
    from lowlight_ext.runs.describe import describe
    from lowlight_ext.runs.plan import Entry, Item, RunPlan
    from lowlight_ext.runs.settings import Settings

    settings = Settings(Options.checked(**options), None, axes, checked_pattern(channel_pattern))
    plan = RunPlan([])
    items = [Item(Entry(file)) for file in inventory.listed(inputs, None, plan)]
    plan.items += items
    for item in items:
        with item.attempt():
            print(describe(item.entry.path, settings), end="\n" if item is items[-1] else "\n\n")
    plan.raise_failures()


def _describe_installation() -> None:
    import torch

    from lowlight_ext.networks import load_network
    from lowlight_ext.ops import native

    print(f"lowlight-ext {lowlight.__version__}")
    print(f"Python {platform.python_version()}, torch {torch.__version__}")
    print(
        f"CPU: {native.core.instruction_set()} instruction set, {torch.get_num_threads()} threads"
    )
    built = native.core.cuda_version
    print(f"CUDA kernels: built with nvcc {built}" if built else native.core.cuda_problem(0))
    for index in range(torch.cuda.device_count()):
        state = native.cuda_problem(index) or "the kernels run"
        print(f"  cuda:{index} {torch.cuda.get_device_name(index)}: {state}")
    if not torch.cuda.device_count():
        print("  torch sees no GPU")
    print("Models:")
    for name in MODELS:
        model = load_network(name)
        size = sum(parameter.numel() for parameter in model.parameters())
        print(f"  {name:<13} {size:>8,} parameters, weights {model.digest[:12]}")


def _check_output(output: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    if not output.exists():
        return
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder: name a file")
    if any(each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(f"{output} is an input: choose another output")
    if not overwrite:
        raise FileExistsError(f"{output} exists: pass --overwrite to replace it")
