"""Words the plan of a run."""

from collections import Counter
from dataclasses import replace
from statistics import fmean

from lowlight_ext.formats.text import printable
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import outdated
from lowlight_ext.runs.failures import some_of
from lowlight_ext.runs.groups import in_words
from lowlight_ext.runs.plan import RunPlan, Status


def of_groups(plan: RunPlan) -> list[str]:
    """Files that have failed belong to none."""
    groups = [
        replace(group, members=members)
        for group in plan.groups
        if (members := [each for each in group.members if each.item.status is not Status.FAILED])
    ]
    lines = in_words(groups, lambda member: str(member.item.entry.name))
    if made := [path for path, is_old in plan.recipe_files.items() if not is_old]:
        lines.append(f"Micrographs that are alike share a recipe: {some_of(made)}")
    if old := [path for path, is_old in plan.recipe_files.items() if is_old]:
        lines.append(f"Took the ranges of an earlier run: {some_of(old)}")
    return lines


def of_outcomes(plan: RunPlan) -> list[str]:
    """Failures are left to the error that the run raises."""
    lines, written = [], plan.having(Status.WRITTEN)
    models = Counter(" and ".join(sorted({r.architecture for r in i.applied})) for i in written)
    if len(written) == 1:
        lines.append(
            f"Wrote {printable(str(written[0].output))}, with the {next(iter(models))} model."
        )
    elif written:
        counts = ", ".join(f"{count} with the {model} model" for model, count in models.items())
        lines.append(f"Wrote {len(written)} files: {counts}.")
    lines += _removal([recipe for item in written for recipe in item.applied])
    if kept := plan.having(Status.KEPT):
        lines.append(f"Kept {len(kept)} that had been finished.")
    unchanged = [
        item.output
        for item in written
        if all("left unchanged" in recipe.methods() for recipe in item.applied)
    ]
    if unchanged:
        lines.append(f"Left unchanged: {some_of(unchanged)}")
    undone = plan.having(Status.PENDING) + plan.having(Status.FAILED)
    if aside := [item.output for item in undone if outdated.is_aside(item.output)]:
        lines.append(
            f"Until they are made again, these earlier results end in {outdated.SUFFIX}: "
            f"{some_of(aside)}"
        )
    if plan.having(Status.PENDING):
        lines.append("Stopped before all files were done: pass --resume to go on.")
    return lines


def _removal(applied: list[Recipe]) -> list[str]:
    """Word the mean over the images. Each record has its own."""
    measured = [each for each in applied if each.removal()]
    if not measured:
        return []
    removed, put_back = (
        fmean(getattr(x, name) for x in measured) for name in ("removed", "put_back")
    )
    return [str(replace(measured[0], removed=removed, put_back=put_back).removal())]
