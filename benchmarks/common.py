"""Timing, and writing tables into the docs."""

import os
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cpuinfo
import torch
from tabulate import tabulate

DOCS = Path(__file__).resolve().parent.parent / "docs"


def in_turn(
    calls: Mapping[str, Callable[[], Any]], rounds: int, repeats: int = 1
) -> dict[str, float]:
    """Return each call's median seconds. They take turns, so a busy moment slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.05)  # Lets the previous library's threads stop spinning.
            if repeats > 1:
                call()
            _wait_for_gpu()
            started = time.perf_counter()
            for _ in range(repeats):
                call()
            _wait_for_gpu()
            times[name].append((time.perf_counter() - started) / repeats)
    return {name: statistics.median(values) for name, values in times.items()}


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def hardware(device: str = "cpu") -> str:
    from lowlight_ext.ops.native import core

    cpu = f"{torch.get_num_threads()} threads of an {cpuinfo.get_cpu_info()['brand_raw']}"
    name = f"{cpu} ({core.instruction_set()})" if device == "cpu" else torch.cuda.get_device_name()
    return f"Measured on {name}, with torch {torch.__version__}."


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def publish(page: str, section: str, *paragraphs: str) -> None:
    """Print the paragraphs, and put them between the section's markers in a page of the docs.

    If TABLES names a folder, they go into a file of their own there instead.
    """
    text = "\n\n".join(paragraphs)
    print(text, end="\n\n", flush=True)
    if folder := os.environ.get("TABLES"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{section}.md").write_text(f"{text}\n", "utf-8")
        return
    start, end, path = f"<!-- {section} -->", f"<!-- /{section} -->", DOCS / page
    pattern, filled = re.compile(f"{start}.*{end}", re.DOTALL), f"{start}\n{text}\n{end}"
    content, count = pattern.subn(lambda _: filled, path.read_text("utf-8"))
    if not count:
        raise ValueError(f"{page} has no section {start}")
    path.write_text(content, "utf-8")
