"""A small plot. It is painted by hand, as importing matplotlib would stall the window."""

from collections.abc import Iterable, Sequence

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

Line = tuple[Iterable[float], Iterable[float]]
_COLOURS = ("#f5a623", "#4aa3ff")


class Plot(QWidget):
    """Lines over bars, in a square from 0 to 1, with captions at the left, middle and right."""

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.setToolTip(tooltip)
        self.setFixedHeight(130)
        self.lines: Sequence[Line] = ()
        self.bars: Sequence[float] = ()
        self.captions: Sequence[str] = ("", "", "")

    def draw(self, lines: Sequence[Line], bars: Sequence[float], captions: Sequence[str]) -> None:
        self.lines, self.bars, self.captions = lines, bars, captions
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            frame = QRectF(self.rect()).adjusted(1, 1, -1, -self.fontMetrics().height() - 2)

            def at(x: float, y: float) -> QPointF:
                return QPointF(
                    frame.left() + x * frame.width(), frame.bottom() - y * frame.height()
                )

            painter.fillRect(frame, QColor(128, 128, 128, 35))
            for index, height in enumerate(self.bars):
                corners = at(index / len(self.bars), height), at((index + 1) / len(self.bars), 0)
                painter.fillRect(QRectF(*corners), QColor(128, 128, 128, 110))
            sides = (
                Qt.AlignmentFlag.AlignLeft,
                Qt.AlignmentFlag.AlignHCenter,
                Qt.AlignmentFlag.AlignRight,
            )
            for side, caption in zip(sides, self.captions, strict=True):
                painter.drawText(self.rect(), side | Qt.AlignmentFlag.AlignBottom, caption)
            for colour, (xs, ys) in zip(_COLOURS, self.lines, strict=False):
                painter.setPen(QPen(QColor(colour), 2))
                painter.drawPolyline(QPolygonF(list(map(at, map(float, xs), map(float, ys)))))
