"""From raw files with several channels to saved results, in a real viewer."""

import threading
from importlib.resources import files

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from files import HAS_CZI
from gui import press_run, wait_until
from scenes import PURE_DENOISER, camera, dark_photo, discs, largest_difference, micrograph

from lowlight_ext import Recipe, analyze, enhance, read_record
from lowlight_ext.formats.registry import OFFERED, READABLE
from lowlight_ext.pipeline import rendering

SHAPE = (64, 80)
CONTROL, TREATED = (
    np.stack([camera(3000 * discs(SHAPE, seed)), camera(photons * discs(SHAPE, 5 + seed))])
    for seed, photons in enumerate([60, 25])
)


def write(path, image):
    channels = {"Name": ["DAPI", "GFP"], "Color": [65535, 16711935]}
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3, "Channel": channels}
    tifffile.imwrite(path, image, metadata=metadata, ome=True)
    return path


def answer(monkeypatch, dialog, *paths):
    answers = iter(map(str, paths))
    saving = dialog == "getSaveFileName"
    reply = lambda *_: (next(answers), "") if saving else next(answers)  # noqa: E731
    monkeypatch.setattr(f"qtpy.QtWidgets.QFileDialog.{dialog}", reply)


def test_a_control_and_a_treated_well_from_opening_to_reopening(
    viewer, widget, tmp_path, monkeypatch
):
    from qtpy.QtWidgets import QApplication

    (tmp_path / "raw").mkdir()
    for name, image in (("control", CONTROL), ("treated", TREATED)):
        viewer.open(write(tmp_path / f"raw/{name}.ome.tif", image), plugin="lowlight-ext")
    sources = list(viewer.layers)
    assert [x.name for x in sources] == [
        "control DAPI",
        "control GFP",
        "treated DAPI",
        "treated GFP",
    ]
    assert [x.colormap.name for x in sources[:2]] == ["blue", "green"]
    assert (list(sources[0].scale), str(sources[0].units[0])) == ([0.3, 0.3], "micrometer")
    assert isinstance(sources[0].data, da.Array)
    recipe = analyze([CONTROL, TREATED], channel_axis=0)
    expected = [plane for image in (CONTROL, TREATED) for plane in enhance(image, recipe=recipe)]

    viewer.layers.selection = sources
    widget.live.click()
    wait_until(lambda: widget.preview.layers)
    for source, preview, plane in zip(sources, widget.preview.layers, expected, strict=True):
        assert np.array_equal(preview.data, plane)
        assert (preview.blending, preview.opacity, source.opacity) == ("additive", 1, 0)
    press_run(widget)
    results = list(viewer.layers[4:])
    assert np.array_equal([result.data for result in results], expected)
    assert results[3].data.max() < 0.8 * results[1].data.max()
    assert [(source.opacity, source.visible) for source in sources] == [(1, False)] * 4
    widget.original.click()
    assert [layer.visible for layer in viewer.layers] == [True] * 4 + [False] * 4

    assert widget.details.plot.captions[1] == "treated GFP"
    widget.details.copy_call.native.click()
    exec(QApplication.clipboard().text(), console := {"viewer": viewer})
    assert np.array_equal(np.asarray(console["result_4"]), expected[3])
    answer(monkeypatch, "getSaveFileName", tmp_path / "recipe.json")
    widget.details.save_recipe.native.click()
    saved = Recipe.load(tmp_path / "recipe.json")
    assert (saved.channel_names, saved.ranges) == (("DAPI", "GFP"), recipe.ranges)

    widget.controls.recipe.value = tmp_path / "recipe.json"
    viewer.layers.selection = [sources[3]]
    assert np.array_equal(press_run(widget).data, expected[3])
    answer(monkeypatch, "getExistingDirectory", tmp_path / "raw", tmp_path / "out")
    widget.folder.native.click()
    wait_until(lambda: not widget.busy)
    assert "Wrote 2 files" in widget.status.text()
    assert "control.ome.tif, treated.ome.tif: fluorescence model, one" in widget.status.text()
    assert np.array_equal(tifffile.imread(tmp_path / "out/treated.ome.tif"), expected[2:])

    viewer.layers.selection = results[2:]
    viewer.layers.save(str(tmp_path / "figure.ome.tif"), selected=True, plugin="lowlight-ext")
    assert Recipe.from_record(read_record(tmp_path / "figure.ome.tif")).ranges == recipe.ranges
    reopened = viewer.open(tmp_path / "figure.ome.tif", plugin="lowlight-ext")
    for layer, result, name in zip(reopened, results[2:], ["DAPI", "GFP"], strict=True):
        assert np.array_equal(np.asarray(layer.data), result.data)
        assert (layer.name, layer.colormap.name) == (f"figure {name}", result.colormap.name)
        assert list(layer.scale) == [0.3, 0.3]
        assert layer.metadata["lowlight-ext"]["ranges"] == result.metadata["lowlight-ext"]["ranges"]


def test_the_widget_shows_its_groups_and_their_models(viewer, widget):
    for well, image in (("ctrl", CONTROL), ("drug", TREATED)):
        for number, plane in enumerate(image, start=1):
            viewer.add_image(plane, name=f"{well}_c{number}")
    for name, photons in (("bright", 150), ("blank", 0)):
        grey = (camera(photons * discs((192, 192))) - 80).astype(np.uint8)
        viewer.add_image(np.dstack([grey] * 3), name=name)
    viewer.layers.selection = list(viewer.layers)
    press_run(widget)
    assert widget.details.groups.isVisibleTo(widget)
    assert widget.details.groups.text().splitlines() == [
        "ctrl_c1, drug_c1: fluorescence model, one recipe for channel c1",
        "ctrl_c2, drug_c2: fluorescence model, one recipe for channel c2",
        "bright, blank: fluorescence model, one recipe",
    ]
    expected = enhance(TREATED[1], recipe=analyze([CONTROL[1], TREATED[1]]))
    assert np.array_equal(viewer.layers["drug_c2 enhanced"].data, expected)
    assert viewer.layers["blank enhanced"].data.mean() < 30


def test_channels_are_told_apart_by_colormap_and_the_first_hides_no_other(viewer, widget):
    first, second = viewer.add_image(CONTROL, channel_axis=0)
    viewer.layers.selection = [first, second]
    press_run(widget)
    lowest, highest = viewer.layers[1], viewer.layers[3]
    assert np.array_equal([lowest.data, highest.data], enhance(CONTROL, channel_axis=0))
    assert (lowest.blending, highest.blending) == (first.blending, "additive")


def test_a_layer_from_naparis_reader_takes_its_axes_from_its_file(viewer, widget, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CONTROL, imagej=True, metadata={"axes": "CYX"})
    viewer.open(tmp_path / "a.tif", plugin="napari")
    assert np.array_equal(press_run(widget).data, enhance(CONTROL, channel_axis=0))


def test_the_widget_asks_whether_a_short_slider_is_channels(viewer, widget):
    viewer.add_image(CONTROL)
    press_run(widget)
    assert "channels or planes" in widget.status.text()
    assert not widget.controls.channel_axis.native.isHidden()
    widget.controls.channel_axis.value = 0
    assert np.array_equal(press_run(widget).data, enhance(CONTROL, channel_axis=0))


def test_denoise_only_and_what_was_removed(viewer, widget):
    stack, controls = micrograph((5, *SHAPE)), widget.controls
    source = viewer.add_image(stack)
    controls.denoise_only.value = controls.removed.value = True
    controls.dtype.value, controls.stack_axis.value = "float32", "none"
    expected = enhance(stack, stack_axis=None, dtype="float32", **PURE_DENOISER)
    widget.live.click()
    wait_until(lambda: widget.preview.layer)
    assert largest_difference(widget.preview.layer.data[0], (stack - expected)[2]) < 1e-3
    press_run(widget)
    _, result, removed = viewer.layers
    assert np.array_equal(result.data, expected)
    assert result.contrast_limits == source.contrast_limits
    assert largest_difference(removed.data, stack - expected) < 1e-3
    assert controls.denoise_only.native.isVisibleTo(widget)
    assert controls.stack_axis.native.isVisibleTo(widget)
    share = result.metadata["lowlight-ext"]["removed"]
    assert f"removed {share:.2f} times the measured noise" in widget.details.removal.text()


def test_shadows_are_offered_for_photos(viewer, widget):
    assert widget.controls.shadows.native.isHidden()
    viewer.add_image(dark_photo())
    widget.controls.shadows.value = 0.5
    assert np.array_equal(press_run(widget).data, enhance(dark_photo(), shadows=0.5))
    assert not widget.controls.shadows.native.isHidden()


def test_too_little_memory_shrinks_the_tiles_of_the_preview_and_the_plot(
    viewer, widget, monkeypatch
):
    image, restore = micrograph((64, 300)), rendering.restore
    expected = enhance(image)

    def frugal(plan, source, tile, surveyed):
        if tile[1].stop - tile[1].start > 130:
            raise torch.OutOfMemoryError
        return restore(plan, source, tile, surveyed)

    monkeypatch.setattr(rendering, "restore", frugal)
    viewer.add_image(image)
    widget.live.click()
    wait_until(lambda: widget.preview.layer or widget.status.text())
    assert largest_difference(widget.preview.layer.data, expected) <= 65535 / 255
    assert largest_difference(press_run(widget).data, expected) <= 65535 / 255


def test_a_folder_can_be_cancelled(viewer, widget, tmp_path, monkeypatch):
    (tmp_path / "raw").mkdir()
    for name in "abc":
        write(tmp_path / f"raw/{name}.ome.tif", CONTROL)
    render, threads, go_on = rendering.render, [], threading.Event()

    def slow(*arguments):
        threads.append(threading.current_thread())
        if len(threads) == 2:
            go_on.wait(60)
        return render(*arguments)

    monkeypatch.setattr(rendering, "render", slow)
    answer(monkeypatch, "getExistingDirectory", tmp_path / "raw", tmp_path / "out")
    widget.folder.native.click()
    wait_until(lambda: len(threads) == 2 and widget.bar.value() == 33)
    widget.cancel.native.click()
    go_on.set()
    wait_until(lambda: not threads[0].is_alive())
    assert [path.name for path in (tmp_path / "out").glob("*.tif")] == ["a.ome.tif"]


def test_what_cannot_be_saved_or_read_gets_a_plain_message(viewer, tmp_path):
    from napari_lowlight.reader import get_reader

    viewer.add_image(CONTROL[0], name="large")
    viewer.add_image(CONTROL[0, :9], name="small")
    with pytest.raises(OSError, match=r"“large” and “small”.*shapes"):
        viewer.layers.save(str(tmp_path / "a.ome.tif"), plugin="lowlight-ext")
    (tmp_path / "b.czi").write_text("text")
    with pytest.raises(ValueError, match=r"cannot read .*b\.czi"):
        viewer.open(tmp_path / "b.czi", plugin="lowlight-ext")
    assert get_reader(str(tmp_path)) is None


@pytest.mark.usefixtures("window")
def test_the_reader_claims_all_formats_but_png_and_jpeg():
    from npe2 import PluginManifest

    manifest = PluginManifest.from_file(str(files("napari_lowlight") / "napari.yaml"))
    (reader,) = manifest.contributions.readers
    assert {each[1:].lower() for each in reader.filename_patterns} == {*OFFERED} - {
        ".png",
        ".jpg",
        ".jpeg",
    }


def test_every_real_file_opens_as_layers_with_all_its_pixels(data):
    from lowlight_ext.formats import dispatch, views
    from lowlight_ext.formats.colour import as_shown
    from lowlight_ext.viewer import read_layers

    for path in sorted((data / "formats").iterdir()):
        if path.suffix.lower() in READABLE and (HAS_CZI or path.suffix != ".czi"):
            with dispatch.opened(path) as document:
                shown = map(as_shown, document.series)
                total = sum(np.nansum(views.whole(s.pixels), dtype=float) for s in shown)
            layers = [(p[0] if own["multiscale"] else p, own) for p, own in read_layers(path)]
            sums = [np.nansum(np.asarray(pixels), dtype=float) for pixels, _ in layers]
            assert sum(sums) == pytest.approx(total), path.name
            assert all(len(own["scale"]) == pixels.ndim - own["rgb"] for pixels, own in layers)
