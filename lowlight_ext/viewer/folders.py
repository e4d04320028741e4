"""Enhances a folder for a viewer, which has no console to read the run's report from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowlight_ext.options import Options
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import summary
from lowlight_ext.runs.batch import Batch
from lowlight_ext.runs.settings import Settings
from lowlight_ext.runs.site import entered


def enhance_files(
    source: Path,
    target: Path,
    *,
    recipe: Recipe | None = None,
    each: bool = False,
    device: str,
    report: Callable[[float], None],
    **options: Any,
) -> str:
    """Return the groups and the outcomes in words. Files that are finished are kept."""
    asked = replace(recipe.options, channel_axis="auto") if recipe else Options.checked(**options)
    with entered(None, Settings(asked, recipe, device=device), [source], target) as site:
        batch = Batch(site, overwrite=False, resume=True, each=each, progress=report)
        plan = batch.run([source], target)
    lines = summary.of_groups(plan) + summary.of_outcomes(plan)
    try:
        plan.raise_failures()
    except (OSError, ValueError) as error:
        lines.append(str(error))
    return "\n".join(lines)
