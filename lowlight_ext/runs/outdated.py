"""Sets a plate's results aside before it gets new ranges, so that no stop leaves it with two."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import resuming
from lowlight_ext.runs.settings import Settings

SUFFIX = ".lowlight-old"


def set_aside(outputs: Iterable[Path], recipe: Recipe, settings: Settings) -> None:
    """Rename those that `recipe` would make differently. They stay until they are replaced."""
    for output in outputs:
        # One that is missing, damaged or locked is left to its own job, which reports it.
        with contextlib.suppress(OSError, ValueError):
            fits = any(set(own.ranges) <= set(recipe.ranges) for own in resuming.recipes_in(output))
            if not fits or resuming.has_other_settings(output, settings):
                remove(output)
                output.rename(_place(output))


def is_aside(output: Path) -> bool:
    return os.path.lexists(_place(output))


def remove(output: Path) -> None:
    """Delete what was set aside for `output`, if anything was."""
    with contextlib.suppress(OSError):
        if (old := _place(output)).is_dir():
            shutil.rmtree(old)
        else:
            old.unlink()


def _place(output: Path) -> Path:
    return Path(f"{output}{SUFFIX}")
