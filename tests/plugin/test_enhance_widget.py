import subprocess
import sys
import threading
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from gui import destroy, press_run, wait_until
from scenes import dark_photo, micrograph

from lowlight_ext import analyze, enhance, read_record
from lowlight_ext.pipeline import rendering

STACK = micrograph((5, 64, 80))
PLACED = {
    "scale": (2, 0.5, 0.25),
    "translate": (4, -7, 30),
    "units": ("µm",) * 3,
    "axis_labels": ("z", "y", "x"),
    "affine": [[1, 0, 0, 0], [0, 0.8, -0.6, 5], [0, 0.6, 0.8, 9], [0, 0, 0, 1]],
}


def test_the_result_is_a_new_layer_that_overlays_its_source(viewer, widget):
    source = viewer.add_image(STACK.copy(), colormap="green", blending="additive", **PLACED)
    result = press_run(widget)
    assert np.array_equal(result.data, enhance(STACK, axes="ZYX"))
    assert np.array_equal(source.data, STACK)
    assert result.data_to_world((3, 20, 41)) == source.data_to_world((3, 20, 41))
    for name in ("units", "axis_labels", "blending"):
        assert getattr(result, name) == getattr(source, name)
    assert (result.colormap.name, list(result.contrast_limits)) == ("green", [0, 65535])
    assert result.metadata["lowlight-ext"]["model_hash"] == analyze(STACK).model_hash


def test_one_plane_equals_that_of_the_whole_stack_and_lies_on_it(viewer, widget):
    source = viewer.add_image(STACK, **PLACED)
    viewer.dims.set_current_step(0, 3)
    widget.scope.value = True
    result = press_run(widget)
    assert np.array_equal(result.data[0], enhance(STACK, axes="ZYX")[3])
    assert result.data_to_world((0, 5, 6)) == pytest.approx(source.data_to_world((3, 5, 6)))


@pytest.mark.parametrize(
    ("image", "attributes", "options"),
    [
        (dark_photo(), {}, {}),
        (np.dstack([dark_photo(), dark_photo()[..., 0]]), {}, {}),
        (STACK[:2], {"axis_labels": "tyx"}, {"channel_axis": None}),
        (
            np.stack([STACK, STACK[::-1]] * 2),
            {"axis_labels": "ztyx"},
            {"axes": "ZTYX"},
        ),
        (STACK[:2], {"axis_labels": "cyx"}, {"channel_axis": 0}),
        (da.from_array(STACK, chunks=30), {}, {}),
    ],
    ids=["rgb", "rgba", "planes", "z first", "channels", "dask"],
)
def test_each_kind_of_layer_gives_what_the_copied_call_gives(
    viewer, widget, image, attributes, options
):
    from qtpy.QtWidgets import QApplication

    viewer.add_image(image, name='it\'s "dark"', **attributes)
    widget.controls.strength.value, widget.exponents.value = 1.5, True
    result = press_run(widget)
    assert np.array_equal(result.data, enhance(np.asarray(image), strength=1.5, **options))
    assert 0 < np.median(viewer.layers[-2].data) <= 1
    console = {"viewer": viewer}
    widget.details.copy_call.native.click()
    exec(QApplication.clipboard().text(), console)
    assert np.array_equal(np.asarray(console["result"]), result.data)
    widget.details.copy_methods.native.click()
    assert "using lowlight-ext" in QApplication.clipboard().text()


def test_a_multiscale_layer_is_done_at_its_finest_level(viewer, widget):
    viewer.add_image([STACK, STACK[:, ::2, ::2]], multiscale=True)
    result = press_run(widget)
    assert np.array_equal(result.data[0], enhance(STACK))
    assert result.data[1].shape == (5, 32, 40)


@pytest.mark.parametrize("together", [False, True])
def test_several_layers(viewer, widget, together):
    images = [micrograph(photons=200), micrograph(photons=40)]
    viewer.layers.selection = [viewer.add_image(image) for image in images]
    widget.together.value = together
    press_run(widget)
    for image, result in zip(images, viewer.layers[2:], strict=True):
        recipe = analyze(images if together else image)
        assert np.array_equal(result.data, enhance(image, recipe=recipe))


def test_a_layer_too_large_for_memory_goes_to_a_store(viewer, widget, tmp_path, monkeypatch):
    store = tmp_path / "large.ome.zarr"
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getSaveFileName", lambda *_: (str(store), ""))
    viewer.add_image(STACK)
    result = press_run(widget)
    assert isinstance(result.data, da.Array)
    assert np.array_equal(result.data.compute(), enhance(STACK))
    assert read_record(store) == result.metadata["lowlight-ext"]


def test_the_preview_equals_the_result_and_sliders_run_no_network(viewer, widget, monkeypatch):
    expected = {strength: enhance(STACK, strength=strength) for strength in (1, 2)}
    partly = enhance(STACK, strength=2, denoise=0.4)

    def shows(plane):
        return widget.preview.layer and np.array_equal(widget.preview.layer.data[0], plane)

    viewer.add_image(STACK)
    widget.live.click()
    wait_until(lambda: shows(expected[1][2]))
    viewer.dims.set_current_step(0, 4)
    wait_until(lambda: shows(expected[1][4]))
    monkeypatch.delattr(rendering, "restore")
    widget.controls.strength.value = 2
    wait_until(lambda: shows(expected[2][4]))
    widget.controls.denoise.value = 0.4
    wait_until(lambda: shows(partly[4]))
    widget.original.click()
    assert not widget.preview.layer.visible
    widget.live.click()
    wait_until(lambda: len(viewer.layers) == 1)


@pytest.mark.parametrize("interruption", ["cancel", "delete", "close"])
def test_a_slow_run_stops_within_a_tile(viewer, widget, monkeypatch, interruption):
    render, rendered, go_on = rendering.render, [], threading.Event()

    def slow(*arguments):
        rendered.append(threading.current_thread())
        go_on.wait(60)
        return render(*arguments)

    monkeypatch.setattr(rendering, "render", slow)
    source = viewer.add_image(micrograph((9, 1000, 1000)))
    widget.run.native.click()
    wait_until(lambda: rendered)
    if interruption == "close":
        destroy(widget)
    else:
        widget.cancel.native.click() if interruption == "cancel" else viewer.layers.remove(source)
        wait_until(lambda: not widget.busy)
        assert widget.run.enabled
    go_on.set()
    wait_until(lambda: not rendered[0].is_alive())
    assert len(rendered) == 1
    assert list(viewer.layers) == ([] if interruption == "delete" else [source])


@pytest.mark.usefixtures("window")
def test_closing_the_window_in_mid_run_ends_python_quietly():
    script = """
import napari, numpy
from qtpy.QtCore import QTimer
viewer = napari.Viewer()
viewer.add_image(numpy.broadcast_to(numpy.random.rand(900, 900), (200, 900, 900)))
widget = viewer.window.add_plugin_dock_widget("lowlight-ext", "Enhance")[1]
widget.start()
widget.bar.valueChanged.connect(lambda _: QTimer.singleShot(0, viewer.close))
napari.run()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert run.returncode == 0
    assert b"Traceback" not in run.stderr


def test_problems_get_a_message_and_the_widget_still_works(viewer, widget, tmp_path, monkeypatch):
    def says():
        press_run(widget)
        return widget.status.text()

    assert "Open an image" in says()
    viewer.add_labels(np.zeros((8, 8), np.uint8))
    assert "labels layer" in says()
    viewer.add_image(micrograph())
    (tmp_path / "w").write_text("text")
    widget.controls.weights.value = tmp_path / "w"
    assert "not a usable weights file" in says()
    widget.controls.weights.line_edit.value = ""
    with monkeypatch.context() as patch:
        patch.setattr(rendering, "render", lambda *_: np.empty(2**60, np.uint8))
        assert "too little memory" in says()
    assert len(viewer.layers) == 2
    assert "Done" in says()


def test_every_control_has_a_tooltip(widget, trainer):
    from magicgui.widgets import Widget

    owners = [widget, widget.controls, widget.details, trainer, trainer.low]
    controls = [v for owner in owners for v in vars(owner).values() if isinstance(v, Widget)]
    assert len(controls) > 20
    assert all(control.tooltip for control in controls)
