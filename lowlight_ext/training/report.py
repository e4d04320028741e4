"""The pictures that a run leaves beside its weights."""

from pathlib import Path

from matplotlib.figure import Figure

from lowlight_ext.atomic import replacing
from lowlight_ext.training.checkpoint import Progress


def draw_losses(figure: Figure, history: list[Progress]) -> None:
    """Draw a panel for each stage."""
    stages = list(dict.fromkeys(report.stage for report in history))
    for index, stage in enumerate(stages):
        axes = figure.add_subplot(1, len(stages), index + 1, title=stage, xlabel="step")
        reports = [report for report in history if report.stage == stage]
        for name in dict.fromkeys(name for report in reports for name in report.losses):
            points = [(r.step, r.losses[name]) for r in reports if name in r.losses]
            axes.plot(*zip(*points, strict=True), label=name)
        if validated := [(r.step, r.validation) for r in reports if r.validation is not None]:
            axes.plot(*zip(*validated, strict=True), "o--", label="validation")
        if all(loss > 0 for report in reports for loss in report.losses.values()):
            axes.set_yscale("log")
        axes.legend(fontsize="small")


def save_losses(path: Path, history: list[Progress]) -> None:
    figure = Figure((10, 4), layout="constrained")
    draw_losses(figure, history)
    with replacing(path) as partial:
        figure.savefig(partial)
