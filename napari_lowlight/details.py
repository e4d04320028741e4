"""Shows what was done."""

from collections.abc import Callable

import numpy as np
from magicgui.widgets import PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QVBoxLayout, QWidget

from napari_lowlight import parts
from napari_lowlight.messages import Summary
from napari_lowlight.plot import Plot


class Details(QWidget):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say
        self.groups = parts.status_line()
        self.groups.setToolTip("Which layers belong together, and the model that they got")
        self.removal = parts.status_line()
        self.removal.setToolTip("Near 1, all the noise went, and nothing else")
        self.plot = Plot("The tone curve, over the histogram (log counts) of the denoised input")
        self.copy_methods = PushButton(
            text="Copy methods", tooltip="Copy a sentence for the methods section of a paper"
        )
        self.copy_call = PushButton(
            text="Copy Python", tooltip="Copy the call that gives the same result in the console"
        )
        self.save_recipe = PushButton(
            text="Save recipe", tooltip="Keep this analysis, to apply it to other images"
        )
        self.save_recipe.clicked.connect(self._save)
        self.copy_methods.clicked.connect(lambda: self._copy("methods"))
        self.copy_call.clicked.connect(lambda: self._copy("call"))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.groups)
        layout.addWidget(self.removal)
        layout.addWidget(self.plot)
        layout.addWidget(parts.row(self.copy_methods.native, self.copy_call.native))
        layout.addWidget(self.save_recipe.native)
        self._summary: Summary | None = None
        self.hide()

    def present(self, summary: Summary) -> None:
        self._summary = summary
        self.groups.setText(summary.groups)
        self.removal.setText(summary.removal)
        self.removal.setVisible(bool(summary.removal))
        counts = np.log1p(summary.histogram)
        black, white = (f"{limit:.5g}" for limit in summary.limits)
        name = self.fontMetrics().elidedText(summary.name, Qt.TextElideMode.ElideMiddle, 150)
        self.plot.draw(
            [summary.curve], (counts / max(counts.max(), 1)).tolist(), (black, name, white)
        )
        self.show()

    def _copy(self, field: str) -> None:
        QApplication.clipboard().setText(getattr(self._summary, field))

    def _save(self) -> None:
        if not self._summary or not self._summary.recipe:
            self._say(
                "These layers were adjusted apart. Tick “One recipe for all layers”, or select one."
            )
            return
        recipe = self._summary.recipe
        name, _ = QFileDialog.getSaveFileName(self, "Save the recipe as:", "recipe.json", "*.json")
        if name:
            try:
                recipe.save(name)
            except OSError as error:
                self._say(f"Cannot save {name}: {error.strerror or error}")
            else:
                self._say(f"Saved {name}.")
