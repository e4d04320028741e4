"""The manifest, the samples, the writer and the Train widget."""

import gc
import subprocess
import sys
import threading
import weakref
from importlib.util import find_spec
from xml.etree import ElementTree as ET

import numpy as np
import pytest
import tifffile
from gui import press_run, wait_until
from scenes import cells, dark_photo, micrograph

from lowlight_ext import enhance, read_record
from napari_lowlight.loading import load_library


@pytest.mark.usefixtures("window")
def test_the_manifest_is_valid():
    command = [sys.executable, "-c", "from npe2.cli import main; main()", "validate", "--imports"]
    assert "valid!" in subprocess.check_output([*command, "lowlight-ext"], text=True)


@pytest.mark.usefixtures("window")
def test_what_existed_before_loading_can_still_be_freed():
    pixels = np.zeros(3)
    cycle, alive = [pixels], weakref.ref(pixels)
    cycle.append(cycle)
    load_library()
    del pixels, cycle
    gc.collect()
    assert gc.isenabled()
    assert alive() is None


@pytest.mark.usefixtures("window")
@pytest.mark.skipif(not find_spec("triton"), reason="only torch's CUDA builds bring Triton")
def test_with_a_gpu_torch_can_import_triton_beside_the_viewers_opengl():
    script = """
import napari, torch
from napari_lowlight.loading import load_library
viewer = napari.Viewer()
viewer.screenshot()
torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
torch.accelerator.device_count = lambda: 1
assert "cuda:0" in load_library()
import triton
viewer.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize(("sample", "axes"), [("micrograph", "ZYX"), ("photo", "YXS")])
def test_a_sample_is_enhanced_and_saved_with_its_record(viewer, widget, tmp_path, sample, axes):
    viewer.open_sample("lowlight-ext", sample)
    result, path = press_run(widget), tmp_path / "result.ome.tif"
    assert result.save(str(path), plugin="lowlight-ext") == [str(path)]
    assert read_record(path) == result.metadata["lowlight-ext"]
    with tifffile.TiffFile(path) as file:
        assert file.series[0].axes == axes
        assert np.array_equal(file.asarray(), result.data)
        pixels = ET.fromstring(file.ome_metadata).find(".//{*}Pixels")
    if sample == "micrograph":
        assert (pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit")) == ("0.25", "µm")


def test_training_on_a_layer_stops_and_offers_its_weights(viewer, widget, trainer):
    clean = viewer.add_image(cells((3, 96, 96)))
    wait_until(lambda: clean in trainer.high.source.choices)
    trainer.high.source.value, trainer.minutes.value = clean, 2
    trainer.run.native.click()
    wait_until(trainer.plot.isVisible)
    trainer.stop.native.click()
    wait_until(lambda: widget.controls.model.value == str(trainer.output.value))
    assert not trainer.picture.pixmap().isNull()
    viewer.layers.clear()
    viewer.add_image(micrograph())
    assert np.array_equal(press_run(widget).data, enhance(micrograph(), model=trainer.output.value))


@pytest.fixture
def quick_adapting(monkeypatch, tmp_path):
    monkeypatch.setattr("lowlight_ext.training.adapting.STEPS", 5)
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)


def press_adapt(widget):
    wait_until(lambda: widget.adapt.enabled)
    widget.adapt.native.click()
    wait_until(lambda: not widget.busy)
    return widget.status.text()


def test_adapting_to_a_layer_changes_the_model(
    viewer, widget, quick_adapting, tmp_path, monkeypatch
):
    # So few steps add too little to the shipped weights for the judge to be sure of.
    monkeypatch.setattr("lowlight_ext.training.adapting.judge.Gain.is_clear", True)
    noisy = micrograph((96, 96), photons=15).repeat(3, 0).repeat(3, 1)
    viewer.add_image(noisy)
    assert "Adapting gained" in press_adapt(widget)
    assert widget.picture.isVisible()
    (weights,) = tmp_path.iterdir()
    assert np.array_equal(press_run(widget).data, enhance(noisy, model=weights))


def test_adapting_keeps_nothing_if_cancelled_or_refused(viewer, widget, quick_adapting, tmp_path):
    viewer.add_image(micrograph())
    assert "too little to adapt on" in press_adapt(widget)
    viewer.add_image(micrograph((256, 256)))
    wait_until(lambda: widget.adapt.enabled)
    widget.adapt.native.click()
    widget.cancel.native.click()
    wait_until(lambda: "lowlight" not in [thread.name for thread in threading.enumerate()])
    assert widget.controls.model.value == "auto"
    assert not list(tmp_path.iterdir())
    viewer.add_image(dark_photo())
    wait_until(lambda: not widget.adapt.enabled)


def test_training_without_images_says_so(trainer):
    trainer.model.value = "photo"
    press_run(trainer)
    assert "needs `low` images" in trainer.status.text()


def test_the_private_way_to_naparis_canvas_is_still_there(viewer):
    from qtpy.QtGui import QOpenGLContext

    canvas = viewer.window._qt_viewer.canvas.native
    canvas.makeCurrent()
    assert QOpenGLContext.currentContext() is canvas.context()
