import os
import sys
import threading

import pytest
from gui import destroy

from napari_lowlight.loading import _keep_triton_from_mesa


def pytest_runtest_teardown(item, nextitem):
    """Later tests import Triton beside the viewer's Mesa. Those here get no such help."""
    if sys.platform == "linux" and nextitem and nextitem.path.parent != item.path.parent:
        _keep_triton_from_mesa()


@pytest.fixture(scope="session")
def window(tmp_path_factory):
    """One real viewer for all tests, as each takes seconds to open."""
    if "CI" not in os.environ:
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            pytest.skip("needs a display, such as xvfb-run's")
        pytest.importorskip("napari")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        import napari

        viewer = napari.Viewer()
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(window, monkeypatch):
    """Fails the test if a slot raises, which Qt would only print."""
    from qtpy.QtWidgets import QApplication

    from napari_lowlight.layers import remove

    raised = []
    monkeypatch.setattr(sys, "excepthook", lambda _, error, __: raised.append(error))
    monkeypatch.setattr("napari_lowlight.parts.trained_weights", [])
    yield window
    window.window.remove_dock_widget("all")
    while window.layers:
        remove(window, window.layers[-1])
    for thread in threading.enumerate():
        if thread.name == "lowlight":
            thread.join()
    QApplication.processEvents()
    assert not raised


@pytest.fixture
def widget(viewer):
    widget = viewer.window.add_plugin_dock_widget("lowlight-ext", "Enhance")[1]
    yield widget
    destroy(widget)


@pytest.fixture
def trainer(viewer, tmp_path):
    widget = viewer.window.add_plugin_dock_widget("lowlight-ext", "Train")[1]
    widget.output.value = tmp_path / "mine.safetensors"
    yield widget
    destroy(widget)
