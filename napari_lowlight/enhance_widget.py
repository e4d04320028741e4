"""The Enhance widget. A timer looks at the viewer and at the work, and brings it up to date."""

import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
import psutil
from magicgui.widgets import CheckBox, PushButton
from napari.layers import Image
from qtpy.QtCore import QTimer
from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import QFileDialog, QLabel, QPushButton, QVBoxLayout, QWidget

from lowlight_ext.viewer import RECORD_KEY
from napari_lowlight import layers, parts
from napari_lowlight.controls import Controls
from napari_lowlight.details import Details
from napari_lowlight.loading import load_library
from napari_lowlight.messages import Outcome, Trained
from napari_lowlight.preview import Preview
from napari_lowlight.tasks import Task

_MEMORY_SHARE = 0.5  # Of what is free. A larger result goes to a Zarr store.
_MOST_CLIPPED = 0.01


class EnhanceWidget(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, which makes a new wrapper for a layer on every access.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.status, self.bar = parts.status_line(), parts.progress_bar()
        self.controls, self.details = Controls(), Details(self.status.setText)
        self.together = self.controls.together
        self.preview = Preview(self.viewer, self.details.present, self.status.setText)
        self._build()
        self._task: Task[Any] | None = None
        self._sources: list[Image] = []
        self._results: list[tuple[Image, Image]] = []
        self._selected: list[Image] = []
        self._loading: Task[list[str]] | None = None
        self._timer = QTimer(self, interval=parts.POLL_MILLISECONDS)
        self._timer.timeout.connect(self._poll)
        self._timer.start()
        self._follow_viewer()

    def _build(self) -> None:
        self.layer = parts.choice("Layer", "Select several in the layer list to do them at once")
        self.scope = parts.choice(
            "Apply to",
            "One plane comes out just as it would within the whole stack",
            [("the whole stack", False), ("the current plane", True)],
        )
        self.exponents = CheckBox(
            text="Also add the exponent map",
            tooltip="A hidden layer of the power that took each denoised pixel to its result",
        )
        self.live = QPushButton("Preview", checkable=True)
        self.live.setToolTip("Show the result for the region and plane in view, as you adjust")
        self.original = QPushButton("Show original", checkable=True)
        self.original.setToolTip("Switch between before and after")
        self.run = PushButton(text="Enhance", tooltip="Add the result as a new layer")
        self.cancel = PushButton(text="Cancel", tooltip="Stop, and keep nothing", visible=False)
        self.folder = PushButton(
            text="Apply to a folder…", tooltip="Enhance a folder's files with these settings"
        )
        self.adapt = PushButton(
            text="Adapt to this layer",
            tooltip="Learn the noise of the selected layers, in a minute or two. The model "
            "changes only if that helps.",
        )
        self.picture = QLabel(toolTip="With the earlier model, and with the adapted one")
        self.picture.hide()
        self.adapt.clicked.connect(self._start_adapting)
        self.folder.clicked.connect(self._start_folder)
        self.original.toggled.connect(self._compare)
        self.run.clicked.connect(self.start)
        self.cancel.clicked.connect(lambda: self._stop("Cancelled."))
        self.setStyleSheet("QPushButton:checked { border: 1px solid #4aa3ff; }")

        more = parts.form(*self.controls.more, self.exponents)
        layout = QVBoxLayout(self)
        for widget in (
            parts.form(
                self.layer, *self.controls.main, self.scope, self.together, self.controls.removed
            ),
            parts.folded(
                "More options",
                "Units, axes, range, weights, recipe and folders",
                more,
                self.folder.native,
            ),
            parts.row(self.live, self.original),
            parts.row(self.adapt.native, self.run.native),
            parts.row(self.bar, self.cancel.native),
            self.status,
            self.picture,
            self.details,
        ):
            layout.addWidget(widget)
        layout.addStretch()

    @property
    def busy(self) -> bool:
        return self._task is not None

    def start(self) -> None:
        self._follow_viewer()
        sources = self._chosen()
        if not sources:
            others = [
                f"“{x.name}” is a {type(x).__name__.lower()} layer. " for x in self.viewer.layers
            ]
            self.status.setText(f"{others[-1] if others else ''}Open an image to enhance.")
            return
        snapshots = [layers.snapshot(self.viewer, layer) for layer in sources]
        stores = self._ask_for_stores(sources)
        if stores is None:
            self.status.setText("The result is too large for memory, and no store was chosen.")
            return
        settings = self.controls.settings()
        options = {"one_plane": self.scope.value, "exponents": self.exponents.value}

        def work(task: Task[Outcome]) -> Outcome:
            from napari_lowlight.work import enhance_layers  # It brings in torch.

            return enhance_layers(snapshots, stores, settings, task, **options)

        self._begin(work, sources)

    def _start_folder(self) -> None:
        source = QFileDialog.getExistingDirectory(self, "Enhance the images in:")
        target = source and QFileDialog.getExistingDirectory(self, "Write the results into:")
        settings = self.controls.settings()

        def work(task: Task[str]) -> str:
            from napari_lowlight.work import enhance_folder

            return enhance_folder(Path(source), Path(target), settings, task)

        if target:
            self._begin(work, [])

    def _start_adapting(self) -> None:
        self._follow_viewer()
        sources, settings = self._chosen(), self.controls.settings()
        snapshots = [layers.snapshot(self.viewer, layer) for layer in sources]

        def work(task: Task[Trained]) -> Trained:
            from napari_lowlight.learning import adapt

            return adapt(snapshots, parts.new_weights_name(), settings, task)

        self._begin(work, sources)

    def _begin(self, work: Callable[[Task[Any]], Any], sources: list[Image]) -> None:
        self._end_preview()
        parts.show_picture(self.picture, None)
        self._sources, self._task = sources, Task(work)
        self.destroyed.connect(self._task.cancel)
        self._show_state("Working…")

    def _end_preview(self) -> None:
        self.live.setChecked(False)
        self.preview.close()

    def hideEvent(self, event: QHideEvent) -> None:
        # While Python exits, a lazy layer can no longer be drawn again.
        if not event.spontaneous() and threading.main_thread().is_alive():
            self._end_preview()
        super().hideEvent(event)

    def _poll(self) -> None:
        if self._loading is None:
            self._loading = Task(lambda _: load_library())
        elif devices := self._loading.result:
            parts.offer(self.controls.device, [(name, name) for name in devices])
        self._follow_viewer()
        if self._task:
            self._follow_task(self._task)
        if self.preview.deleted:
            self.live.setChecked(False)
        if not self.live.isChecked() or not self._chosen():
            self.preview.close()
        elif not self._loading.running:
            self.preview.update(self._chosen(), self.controls.settings())
        self._results = [pair for pair in self._results if pair[1] in self.viewer.layers]
        self.original.setEnabled(bool(self.preview.layers or self._results))

    def _follow_viewer(self) -> None:
        images = layers.images(self.viewer)
        parts.offer(self.layer, [(layer.name, layer) for layer in images])
        selected = [layer for layer in images if layer in self.viewer.layers.selection]
        # A result is selected as it arrives, but another try is meant for its source.
        fresh = [layer for layer in selected if RECORD_KEY not in layer.metadata]
        if selected != self._selected and fresh and self.layer.value not in selected:
            self.layer.value = fresh[0]
        self._selected = selected
        chosen = self._chosen()
        self.controls.refresh(chosen)
        self.run.text = f"Enhance {len(chosen)} layers" if len(chosen) > 1 else "Enhance"
        self.adapt.text = f"Adapt to {'these layers' if len(chosen) > 1 else 'this layer'}"
        self.adapt.enabled = bool(chosen) and not self.busy and self.controls.can_adapt(chosen)
        parts.reveal(self.scope, any(layer.ndim > 2 for layer in chosen))

    def _chosen(self) -> list[Image]:
        # Results arrive selected, but another try is meant for their sources.
        chosen = dict.fromkeys(layers.source_of(layer) or layer for layer in self._selected)
        if len(present := [layer for layer in chosen if layer in self.viewer.layers]) > 1:
            return present
        return [] if self.layer.value is None else [self.layer.value]

    def _follow_task(self, task: Task[Any]) -> None:
        if gone := [layer.name for layer in self._sources if layer not in self.viewer.layers]:
            self._stop(f"Stopped, as “{gone[0]}” was deleted.")
        elif task.running:
            self.bar.setValue(round(100 * task.progress))
        elif task.result is None:
            self._stop(task.problem or "")
        elif isinstance(task.result, str):
            self._stop(task.result)
        elif isinstance(task.result, Trained):
            parts.show_picture(self.picture, task.result.picture)
            if task.result.weights:
                parts.trained_weights.append(task.result.weights)
                self.controls.weights.line_edit.value = ""
            self._stop(task.result.message)
        else:
            self._add(task.result)

    def _add(self, outcome: Outcome) -> None:
        results, summary = outcome
        sources, self._results = self._sources, []
        clipped = max(result.metadata[RECORD_KEY]["clipped"] for result in results)
        note = f" {clipped:.1%} of the pixels were clipped." if clipped > _MOST_CLIPPED else ""
        self._stop(f"Done. Measure intensities on the original.{note}")
        self.original.setChecked(False)
        for source, result in zip(sources, results, strict=True):
            if result.exponents is not None:
                self.viewer.layers.append(layers.exponent_map(source, result))
            name = f"{source.name} enhanced"
            layer = layers.overlay(source, result, name=name, metadata=result.metadata)
            layers.add_result(self.viewer, source, layer)
            self._results.append((source, layer))
        for source, result in zip(sources, results, strict=True):
            if result.removed:
                self.viewer.layers.append(layers.what_was_removed(source, result.removed))
        self.viewer.layers.selection = [layer for _, layer in self._results]
        self._compare(original=False)
        self.details.present(summary)

    def _stop(self, message: str) -> None:
        if self._task:
            self._task.cancel()
            self.destroyed.disconnect(self._task.cancel)
        self._task, self._sources = None, []
        self._show_state(message)

    def _show_state(self, message: str) -> None:
        self.status.setText(message)
        self.bar.setValue(0)
        self.bar.setVisible(self.busy)
        self.cancel.visible = self.busy
        self.run.enabled = self.folder.enabled = not self.busy
        self.live.setEnabled(not self.busy)

    def _compare(self, original: bool) -> None:
        if self.preview.layers:
            self.preview.compare(original)
            return
        for source, result in self._results:
            result.visible = not original
            if original or layers.shows_through(source):
                source.visible = original

    def _ask_for_stores(self, sources: list[Image]) -> list[Path | None] | None:
        """Return a Zarr store for each result that memory cannot hold, or None if declined."""
        room = _MEMORY_SHARE * psutil.virtual_memory().available
        stores: list[Path | None] = []
        for layer in sources:
            sides = layer.level_shapes[0].tolist()[-2 if self.scope.value else 0 :]
            samples = 4 if layer.rgb else 1
            maps = self.exponents.value + self.controls.removed.value
            itemsize = 4 if self.controls.dtype.value == "float32" else layer.dtype.itemsize
            size = math.prod(sides) * samples * (itemsize + 4 * maps)
            if size <= room:
                room -= size
                stores.append(None)
                continue
            title = f"“{layer.name}” is too large for memory. Save its result as:"
            name, _ = QFileDialog.getSaveFileName(self, title, "enhanced.ome.zarr", "*.zarr")
            if not name:
                return None
            stores.append(Path(name if name.endswith(".zarr") else f"{name}.ome.zarr"))
        return stores
