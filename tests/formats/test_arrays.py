"""Saving what is in memory."""

import numpy as np
import pytest
import tifffile
import zarr
from scenes import micrograph

from lowlight_ext import analyze, read_record
from lowlight_ext.formats.arrays import fill_ome_zarr, save_ome_tiff
from lowlight_ext.formats.document import Series, Step

STACK = micrograph((3, 2, 40, 56))


def test_a_series_is_saved_as_ome_tiff_with_its_record(tmp_path):
    record = analyze(STACK, channel_axis=1).record()
    series = Series(STACK, "ZCYX", steps={"X": Step(0.25, "µm")}, record=record)
    save_ome_tiff(tmp_path / "a.tif", series)
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), STACK)
    assert 'PhysicalSizeX="0.25"' in tifffile.tiffcomment(tmp_path / "a.tif")
    assert read_record(tmp_path / "a.tif") == record


def test_tiles_fill_a_new_store_of_the_planes_that_they_cover(tmp_path):
    def fill(sink):
        for rows in grid[2]:
            tile = (slice(2, 3), slice(0, 2), rows, slice(0, 56))
            sink[tile] = STACK[tile] / 2
        return {}

    grid = [[slice(2, 3)], [slice(0, 2)], [slice(0, 24), slice(24, 40)], [slice(0, 56)]]
    arguments = Series(STACK, "ZCYX", steps={"Z": Step(3, "µm")}), np.dtype("float32"), grid, fill
    (level,) = fill_ome_zarr(tmp_path / "a.zarr", *arguments)
    assert np.array_equal(level.compute(), STACK[2:] / 2)
    (multiscale,) = zarr.open_group(tmp_path / "a.zarr", mode="r").attrs["ome"]["multiscales"]
    assert multiscale["datasets"][0]["coordinateTransformations"][1]["translation"] == [0, 6, 0, 0]
    with pytest.raises(FileExistsError):
        fill_ome_zarr(tmp_path / "a.zarr", *arguments)
