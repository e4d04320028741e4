"""The Train widget."""

from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit, FloatSpinBox, PushButton
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from lowlight_ext.viewer import MODELS
from napari_lowlight import layers, parts
from napari_lowlight.loading import load_library
from napari_lowlight.messages import Snapshot, Trained
from napari_lowlight.plot import Plot
from napari_lowlight.tasks import Task

_FOLDER = "a folder:"
_SMOOTHED_REPORTS = 10


class ImageChoice:
    """A folder, or a layer whose planes are the images."""

    def __init__(self, label: str, tooltip: str) -> None:
        self.source = parts.choice(label, tooltip, [_FOLDER])
        self.folder = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label=" ", tooltip=tooltip)

    def refresh(self, viewer: napari.Viewer) -> None:
        images = [(layer.name, layer) for layer in layers.images(viewer)]
        parts.offer(self.source, [(_FOLDER, _FOLDER), *images])
        self.folder.enabled = self.source.value == _FOLDER

    def value(self, viewer: napari.Viewer) -> Path | Snapshot | None:
        if self.source.value == _FOLDER:
            return parts.chosen_path(self.folder)
        return layers.snapshot(viewer, self.source.value)


class TrainWidget(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.model = parts.choice(
            "Model",
            "fluorescence adapts to noisy images, alone or paired with clean ones, or learns from "
            "clean ones. photo and polynet need pairs; selfennet takes both, unpaired.",
            sorted(MODELS),
        )
        self.fine_tune = CheckBox(
            value=True,
            text="Start from the shipped weights",
            tooltip="Untick to start from scratch",
        )
        self.low = ImageChoice(
            "Dark images", "Dark or noisy. Files pair by name, and planes by position"
        )
        self.high = ImageChoice("Clean images", "Well lit, or for fluorescence free of noise")
        self.val_low = ImageChoice("Dark images", "Held out, to pick the best weights")
        self.val_high = ImageChoice("Clean images", "Held out, to pick the best weights")
        self.minutes = FloatSpinBox(
            label="Minutes", value=5, min=0.01, max=10_000, step=1, tooltip="How long to train"
        )
        self.output = FileEdit(
            mode=FileDialogMode.OPTIONAL_FILE,
            label="Save as",
            value=parts.new_weights_name(),
            tooltip="The weights",
        )
        self.run = PushButton(text="Train", tooltip="Start, or go on with a run that was stopped")
        self.stop = PushButton(
            text="Stop", tooltip="Stop, and keep the best weights", visible=False
        )
        self.plot = Plot("The smoothed loss (orange) and the held-out loss (blue), on a log scale")
        self.picture = QLabel(toolTip="An image before and after, with the new weights")
        self.status, self.bar = parts.status_line(), parts.progress_bar()
        self.run.clicked.connect(self.start)
        self.stop.clicked.connect(self._stop)

        def fields(*choices: ImageChoice) -> list[Any]:
            return [widget for each in choices for widget in (each.source, each.folder)]

        held_out = parts.form(*fields(self.val_low, self.val_high))
        layout = QVBoxLayout(self)
        for widget in (
            parts.form(
                self.model, self.fine_tune, *fields(self.low, self.high), self.minutes, self.output
            ),
            parts.folded(
                "Validation", "Without it, the latest weights count as the best", held_out
            ),
            self.run.native,
            parts.row(self.bar, self.stop.native),
            self.status,
            self.plot,
            self.picture,
        ):
            layout.addWidget(widget)
        layout.addStretch()
        self._task: Task[Trained] | None = None
        self._timer = QTimer(self, interval=4 * parts.POLL_MILLISECONDS)
        self._timer.timeout.connect(self._poll)
        self._timer.start()
        self._poll()

    @property
    def busy(self) -> bool:
        return self._task is not None

    def start(self) -> None:
        self._poll()
        output, model = parts.chosen_path(self.output), self.model.value
        if output is None:
            self.status.setText("Choose a file to save the weights as.")
            return
        roles = ("low", "high", "val_low", "val_high")
        chosen = {role: getattr(self, role).value(self.viewer) for role in roles}
        options: dict[str, Any] = {"minutes": self.minutes.value}
        options["init"] = model if self.fine_tune.value else None

        def work(task: Task[Trained]) -> Trained:
            load_library()
            from napari_lowlight.learning import train_on

            return train_on(model, chosen, output, options, task)

        self._task = Task(work)
        self.destroyed.connect(self._task.cancel)
        parts.show_picture(self.picture, None)
        self._show_state("Training…")

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()
            self.status.setText("Stopping…")

    def _poll(self) -> None:
        for choice in (self.low, self.high, self.val_low, self.val_high):
            choice.refresh(self.viewer)
        if (task := self._task) is None:
            return
        finished = not task.running
        self.bar.setValue(round(100 * task.progress))
        if task.detail:
            self._draw(task.detail)
        if finished:
            self.destroyed.disconnect(task.cancel)
            self._task = None
            if task.result:
                parts.show_picture(self.picture, task.result.picture)
                parts.trained_weights += filter(None, [task.result.weights])
            self._show_state(task.result.message if task.result else task.problem or "")

    def _draw(self, history: list[Any]) -> None:
        reports = [report for report in history if report.stage == history[-1].stage]
        losses = [sum(report.losses.values()) for report in reports]
        trained = [
            (report.step, float(np.mean(losses[max(end - _SMOOTHED_REPORTS, 0) : end])))
            for end, report in enumerate(reports, start=1)
        ]
        held_out = [(r.step, r.validation) for r in reports if r.validation is not None]
        lines = [np.array(points).T for points in (trained, held_out) if points]
        logs = [np.log(line[1].clip(1e-12)) for line in lines]
        lowest, span = np.concatenate(logs).min(), max(np.ptp(np.concatenate(logs)), 1e-6)
        step, loss = trained[-1]
        scaled = [
            (line[0] / step, (log - lowest) / span) for line, log in zip(lines, logs, strict=True)
        ]
        self.plot.draw(scaled, (), (reports[0].stage, f"loss {loss:.3g}", f"step {step}"))

    def _show_state(self, message: str) -> None:
        self.status.setText(message)
        self.bar.setVisible(self.busy)
        self.stop.visible = self.busy
        self.run.enabled = not self.busy
