"""How quickly the napari plugin answers. It needs a display, and a process without torch."""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from napari_lowlight.layers import remove


def watch(action: Callable[[], Any], finished: Callable[[], Any]) -> tuple[float, float]:
    """Return how long an action took to finish, and the longest that the GUI thread was held."""
    loop, timer, beats = QEventLoop(), QTimer(interval=2), [time.perf_counter()]

    def beat() -> None:
        beats.append(time.perf_counter())
        if finished():
            loop.quit()

    timer.timeout.connect(beat)
    timer.start()
    action()
    loop.exec()
    timer.stop()
    return beats[-1] - beats[0], max(b - a for a, b in itertools.pairwise(beats))


def idle(seconds: float) -> None:
    end = time.perf_counter() + seconds
    watch(lambda: None, lambda: time.perf_counter() > end)


def main() -> None:
    viewer = napari.Viewer()
    stack = np.random.default_rng(0).poisson(20, (100, 512, 512)).astype(np.uint16)
    viewer.add_image(stack)
    idle(2)
    assert "torch" not in sys.modules
    opened, times = [], {}

    def open_widget() -> None:
        opened.append(viewer.window.add_plugin_dock_widget("lowlight-ext", "Enhance")[1])

    times["Open the widget"] = watch(open_widget, lambda: opened)
    widget = opened[0]
    times["Load torch in the background"] = watch(
        lambda: None, lambda: widget._loading and not widget._loading.running
    )
    previews = {
        "First preview, with the analysis": widget.live.click,
        "Preview another plane": lambda: viewer.dims.set_current_step(0, 7),
        "Preview another strength": lambda: setattr(widget.controls.strength, "value", 1.5),
    }
    for name, action in previews.items():
        shown = widget.details._summary
        times[name] = watch(action, lambda old=shown: widget.details._summary is not old)
        idle(1)
    times["End the preview"] = watch(widget.live.click, lambda: widget.preview.layer is None)
    times["Enhance the stack"] = watch(widget.start, lambda: not widget.busy)
    for name, action in {
        "napari alone adds such a layer": lambda: viewer.add_image(stack),
        "napari alone removes it": lambda: remove(viewer, viewer.layers[-1]),
    }.items():
        idle(1)
        times[name] = watch(action, lambda: True)
    viewer.close()

    from common import duration, hardware, publish, table  # It imports torch.

    rows = [[name, *map(duration, pair)] for name, pair in times.items()]
    headers = ["On a 100×512×512 layer", "Time", "Longest stall of the GUI thread"]
    publish("speed.md", "plugin", table(headers, rows), hardware())


if __name__ == "__main__":
    main()
