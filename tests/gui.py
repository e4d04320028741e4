"""Drives Qt from tests."""

import time


def wait_until(condition, seconds=120):
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.005)


def press_run(widget):
    widget.run.native.click()
    wait_until(lambda: not widget.busy)
    return widget.viewer.layers[-1] if widget.viewer.layers else None


def destroy(widget):
    from qtpy.compat import isalive
    from qtpy.QtCore import QCoreApplication, QEvent

    if isalive(widget):
        widget.deleteLater()
        QCoreApplication.sendPostedEvents(widget, QEvent.Type.DeferredDelete)
