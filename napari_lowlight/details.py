"""Shows what was done."""

import numpy as np
from magicgui.widgets import PushButton
from qtpy.QtWidgets import QApplication, QVBoxLayout, QWidget

from napari_lowlight import parts
from napari_lowlight.messages import Summary
from napari_lowlight.plot import Plot


class Details(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.plot = Plot("The tone curve, over the histogram (log counts) of the denoised input")
        self.copy_methods = PushButton(
            text="Copy methods", tooltip="Copy a sentence for the methods section of a paper"
        )
        self.copy_call = PushButton(
            text="Copy Python", tooltip="Copy the call that gives the same result in the console"
        )
        self.copy_methods.clicked.connect(lambda: self._copy("methods"))
        self.copy_call.clicked.connect(lambda: self._copy("call"))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.plot)
        layout.addWidget(parts.row(self.copy_methods.native, self.copy_call.native))
        self._summary: Summary | None = None
        self.hide()

    def present(self, summary: Summary) -> None:
        self._summary = summary
        counts = np.log1p(summary.histogram)
        black, white = (f"{limit:.5g}" for limit in summary.limits)
        self.plot.draw(
            [summary.curve], (counts / max(counts.max(), 1)).tolist(), (black, "input", white)
        )
        self.show()

    def _copy(self, field: str) -> None:
        QApplication.clipboard().setText(getattr(self._summary, field))
