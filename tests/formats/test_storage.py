"""Reading follows the storage: chunks are decoded about once, and nothing is loaded whole."""

from collections import Counter

import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scenes import NEUTRAL, dark_photo, micrograph

from lowlight_ext import analyze, analyze_files, enhance, viewer
from lowlight_ext.formats.tiff import pixels as tiff_pixels
from lowlight_ext.image import storage
from lowlight_ext.pipeline import loop, sampling


class Counted:
    """Counts how often each chunk is touched, and notes the largest read."""

    def __init__(self, pixels, chunks):
        self.pixels, self.chunks = pixels, chunks
        self.shape, self.dtype = pixels.shape, pixels.dtype
        self.decoded = np.zeros(-(-np.array(pixels.shape) // chunks), int)
        self.largest = 0

    def __getitem__(self, index):
        pairs = zip(index, self.chunks, strict=True)
        self.decoded[tuple(slice(s.start // n, -(-s.stop // n)) for s, n in pairs)] += 1
        self.largest = max(self.largest, self.pixels[index].nbytes)
        return self.pixels[index].copy()


def spans(size):
    ends = st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True)
    return ends.map(lambda pair: slice(*sorted(pair)))


@given(
    st.tuples(st.integers(1, 7), st.integers(1, 25), st.integers(1, 25)),
    st.lists(st.tuples(spans(6), spans(20), spans(23)), min_size=1, max_size=8),
)
def test_any_places_come_from_chunks_that_are_decoded_once(chunks, places):
    pixels = np.ma.masked_array(np.arange(6 * 20 * 23).reshape(6, 20, 23))
    pixels[pixels % 7 == 0] = np.ma.masked
    source = Counted(pixels, chunks)
    for place, part in zip(places, storage.gathered(source, places), strict=True):
        assert np.array_equal(part.filled(-1), pixels[place].filled(-1))
    assert source.decoded.max() == 1


@pytest.mark.parametrize("chunks", [(12, 32, 32), (1, 96, 128), (5, 7, 128)])
def test_the_analysis_decodes_each_chunk_once_and_finds_the_same(monkeypatch, chunks):
    monkeypatch.setattr(sampling, "CELL_SIDE", 40)
    monkeypatch.setattr(storage, "_BLOCK_BYTES", 2**15)
    stack = micrograph((12, 96, 128))
    for in_range, passes in (("auto", 1), ("image", 2)):
        source = Counted(stack, chunks)
        assert analyze(source, in_range=in_range) == analyze(stack, in_range=in_range)
        assert source.decoded.max() == passes


@pytest.mark.parametrize("chunks", [(1, 24, 24, 24), (1, 1, 4, 96), (10, 8, 96, 96)])
def test_enhancing_decodes_each_chunk_about_once(chunks):
    stack = micrograph((10, 24, 48, 96))
    source = Counted(stack, chunks)
    recipe = analyze(stack, channel_axis=0, **NEUTRAL)
    assert np.array_equal(enhance(source, recipe=recipe, tile_size=96), stack)
    assert source.decoded.max() <= (1 if chunks[0] == 1 else 2)


def test_deep_chunks_of_planes_too_large_to_keep_are_followed_down(monkeypatch):
    stack = micrograph((24, 32, 2048))
    monkeypatch.setattr(loop, "_KEPT_BYTES", stack.nbytes // 2)
    monkeypatch.setattr(storage, "_READ_AHEAD_BYTES", stack.nbytes // 3)
    source = Counted(stack, (24, 32, 32))
    assert np.array_equal(enhance(source, recipe=analyze(stack, **NEUTRAL), tile_size=96), stack)
    assert source.largest <= stack.nbytes // 3
    assert source.decoded.max() == 2  # Where halos overlap.


@pytest.mark.parametrize("layout", [{"rowsperstrip": 96}, {"rowsperstrip": 1}, {"tile": (32, 32)}])
def test_a_large_tiff_is_decoded_once_for_its_analysis(tmp_path, monkeypatch, layout):
    plane, decoded = micrograph(), Counter()

    def decoder(page, original=tifffile.TiffPage.decode.func):
        def decode(content, number, **options):
            decoded[number] += 1
            return original(page)(content, number, **options)

        return decode

    tifffile.imwrite(tmp_path / "a.tif", plane, compression="zlib", **layout)
    monkeypatch.setattr(tiff_pixels, "_SMALL_BYTES", 100)
    monkeypatch.setattr(sampling, "CELL_SIDE", 32)
    monkeypatch.setattr(storage, "_BLOCK_BYTES", 2**12)
    monkeypatch.setattr(tifffile.TiffPage, "decode", property(decoder))
    assert analyze_files(tmp_path / "a.tif").ranges == analyze(plane).ranges
    assert set(decoded.values()) == {1}


def test_a_layer_of_a_file_follows_its_chunks(tmp_path, monkeypatch):
    stack, read = micrograph((12, 24, 32)), Counter()
    zarr.create_array(tmp_path / "a.zarr", data=stack, chunks=(12, 8, 32), dimension_names=[*"zyx"])

    def fetch(array, index, original=zarr.Array.__getitem__):
        read[index[1].start] += 1
        return original(array, index)

    monkeypatch.setattr(storage, "_BLOCK_BYTES", 2**13)
    ((pixels, attributes),) = viewer.read_layers(tmp_path / "a.zarr")
    monkeypatch.setattr(zarr.Array, "__getitem__", fetch)
    layers = [viewer.Layer([pixels], attributes)]
    (assigned,) = viewer.analyze_layers(layers, together=True, device="cpu")
    assert assigned.recipe.ranges == analyze(stack).ranges
    assert read == {0: 1, 8: 1, 16: 1}


def test_stored_arrays_are_not_loaded_whole(tmp_path, monkeypatch):
    stack = micrograph((6, 24, 32))
    expected = enhance(stack)
    stored = zarr.create_array(tmp_path / "a.zarr", data=stack, chunks=(2, 16, 16))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        chunked = file.create_dataset("a", data=stack, chunks=(4, 8, 8), compression="gzip")
        for kind in (zarr.Array, h5py.Dataset):
            monkeypatch.setattr(kind, "__array__", None)
        for each in (stored, chunked, file.create_dataset("b", data=stack)):
            assert np.array_equal(enhance(each), expected)


def test_an_xarray_that_is_still_in_its_store_stays_there(tmp_path, monkeypatch):
    stack, names = micrograph((40, 24, 32)), ("time", "y", "x")
    zarr.create_group(tmp_path).create_array(
        "a", data=stack, chunks=(2, 24, 32), dimension_names=names
    )
    read = []

    def fetch(array, key, original=zarr.Array.__getitem__):
        read.append(len(pixels := original(array, key)))
        return pixels

    stored = xr.open_zarr(tmp_path, chunks=None, consolidated=False)["a"]
    monkeypatch.setattr(zarr.Array, "__getitem__", fetch)
    monkeypatch.setattr(storage, "_BLOCK_BYTES", stack.nbytes // 4)
    assert np.array_equal(enhance(stored, tile_size=32), enhance(stack, tile_size=32))
    assert 0 < max(read) < 12


@pytest.mark.parametrize(
    ("dims", "options", "along"),
    [
        (("c", "z"), {"axes": "CZYX"}, "Z"),
        (("Z", "Channel"), {"axes": "ZCYX"}, "Z"),
        (("z", "time"), {"axes": "ZTYX"}, "Z and time"),
        (("t", "position"), {"channel_axis": None, "stack_axis": 0}, "time"),
        (("well", "fov"), {"channel_axis": None, "stack_axis": None}, ""),
    ],
)
def test_xarrays_names_say_what_the_axes_are(dims, options, along):
    stack = micrograph((4, 5, 24, 32))
    labelled = xr.DataArray(stack, {"x": np.arange(32) / 4}, (*dims, "y", "x"), "cells")
    expected = labelled.copy(data=enhance(stack, **options))
    recipe = analyze(labelled)
    assert " and ".join(filter(None, [recipe.neighbours_along, recipe.frames_along])) == along
    xr.testing.assert_identical(enhance(labelled), expected)
    turned = labelled.transpose("y", "x", ...) if dims[1] != "Channel" else labelled
    lazy = enhance(turned.chunk(10), recipe=analyze(labelled))
    assert isinstance(lazy.data, da.Array)
    xr.testing.assert_identical(lazy.transpose(*labelled.dims).compute(), expected)


def test_xarrays_colours_and_axes_of_unknown_names():
    photo = dark_photo(24, 32)
    for dims in (("y", "x", "c"), ("y", "x", "other"), None):
        assert np.array_equal(enhance(xr.DataArray(photo, dims=dims)), enhance(photo))
    planar = xr.DataArray(np.moveaxis(photo, 2, 0), dims=("rgb", "y", "x"))
    assert np.array_equal(enhance(planar).transpose(..., "rgb"), enhance(photo))
    unknown = planar.rename(rgb="other")
    with pytest.raises(ValueError, match=r"axis 0 .* could be channels"):
        enhance(unknown)
    recipe = analyze(unknown.data, channel_axis=0)
    assert np.array_equal(enhance(unknown, recipe=recipe), enhance(unknown.data, recipe=recipe))
