"""Gives each input of a run its output, and refuses those that would destroy something."""

from collections.abc import Sequence
from pathlib import Path

from lowlight_ext.runs import folders, resuming
from lowlight_ext.runs.failures import writing
from lowlight_ext.runs.plan import RunPlan, Status
from lowlight_ext.runs.settings import Settings


def name_outputs(plan: RunPlan, target: Path, suffix: str | None, *, one_file: bool) -> None:
    items = plan.having(Status.PENDING)
    wishes = [(item.entry.name, item.entry.suffix) for item in items]
    places = [target] * len(items) if one_file else folders.outputs_in(target, wishes, suffix)
    for item, place in zip(items, places, strict=True):
        item.output = place
        with item.attempt(), writing(place):
            if folders.is_folder(place):
                raise FileExistsError(
                    f"{place} is a folder and not an image: choose another output"
                )
    inputs = [file for item in plan.items for file in item.entry.files]
    items = plan.having(Status.PENDING)
    for clash in folders.clashes({item: item.output for item in items}, inputs):
        for item in clash:
            other = next(each for each in clash if each is not item)
            both = f"{item.entry.path} and {other.entry.path} would both be written"
            advice = "rename one"
            if item.entry.path.parent != other.entry.path.parent:
                advice += ", or pass a folder that holds both"
            item.fail(ValueError(f"{both} to {item.output}: {advice}"))


def check_free(plan: RunPlan, settings: Settings, *, resume: bool) -> None:
    """Refuse a whole run that may not overwrite."""
    existing = [item.output for item in plan.having(Status.PENDING) if item.output.exists()]
    if existing and not resume:
        advice = "pass --overwrite to replace it, or --resume to skip finished files"
        raise FileExistsError(f"{existing[0]} exists: {advice}")
    # Going on would leave one folder with results that cannot be compared.
    if existing and all(resuming.has_other_settings(output, settings) for output in existing):
        raise resuming.in_the_way(existing[0], resuming.OTHER_SETTINGS)


def spare_originals(plan: RunPlan, sources: Sequence[Path]) -> None:
    """The output folder is not searched for inputs, but may hold some."""
    source_folders = list(filter(folders.is_folder, sources))
    for item in plan.having(Status.PENDING):
        if item.output.exists():
            with item.attempt():
                among_inputs = folders.lies_in(item.output, source_folders)
                resuming.check_not_original(item.output, among_inputs=among_inputs)
