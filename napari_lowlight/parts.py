"""Pieces that both widgets are made of."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, Widget
from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QFormLayout, QHBoxLayout, QLabel, QProgressBar, QSizePolicy, QWidget
from superqt import QCollapsible

POLL_MILLISECONDS = 25
_PICTURE_WIDTH = 280

trained_weights: list[Path] = []
"""What has been trained or adapted since napari started, for the Enhance widget to offer."""


def form(*widgets: Widget) -> QWidget:
    holder = QWidget()
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addRow("" if isinstance(widget, CheckBox) else widget.label, widget.native)
    return holder


def reveal(widget: Widget, shown: bool) -> None:
    """Show or hide a widget's row in its form."""
    holder = widget.native.parentWidget()
    if holder is not None and widget.native.isHidden() == shown:
        holder.layout().setRowVisible(widget.native, shown)


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def folded(title: str, tooltip: str, *widgets: QWidget) -> QCollapsible:
    section = QCollapsible(title)
    section.toggleButton().setToolTip(tooltip)
    section.layout().setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        section.addWidget(widget)
    return section


def status_line() -> QLabel:
    label = QLabel(wordWrap=True)
    label.setTextFormat(Qt.TextFormat.PlainText)  # It quotes the names of layers and files.
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def progress_bar() -> QProgressBar:
    bar = QProgressBar()
    bar.setToolTip("How much is done")
    bar.hide()
    return bar


def choice(label: str, tooltip: str, choices: Sequence[Any] = ()) -> ComboBox:
    box = ComboBox(label=label, tooltip=tooltip, choices=choices)
    # A long name must not widen the dock.
    box.native.setSizeAdjustPolicy(
        box.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
    )
    return box


def offer(box: ComboBox, choices: list[tuple[str, Any]]) -> None:
    """Change the choices, if they differ. magicgui keeps the chosen one where it can."""
    if [box.native.itemText(i) for i in range(box.native.count())] != [
        name for name, _ in choices
    ] or [value for _, value in choices] != list(box.choices):
        chosen = box.value
        box.choices = choices
        if chosen in box.choices:
            box.value = chosen


def chosen_path(edit: FileEdit) -> Path | None:
    """An empty field would otherwise read as the working folder."""
    text = edit.line_edit.value.strip()
    return Path(text).expanduser() if text else None


def new_weights_name() -> Path:
    names = (Path.home() / f"lowlight-{number}.safetensors" for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def show_picture(label: QLabel, png: bytes | None) -> None:
    label.setVisible(bool(png))
    if png:
        picture = QPixmap()
        picture.loadFromData(png)
        smoothly = Qt.TransformationMode.SmoothTransformation
        label.setPixmap(picture.scaledToWidth(_PICTURE_WIDTH, smoothly))
