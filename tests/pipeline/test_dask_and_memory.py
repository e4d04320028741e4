"""dask arrays, and images that must not fill the memory."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import MODELS, image_for, micrograph

from lowlight_ext import analyze, enhance


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("tile_size", ["auto", 64])
def test_dask_equals_numpy(model, tile_size):
    image = image_for(model, 90, 150)
    stack = np.stack([image, image // 2])
    options = {"model": model, "tile_size": tile_size, "channel_axis": -1 if stack.ndim == 4 else 0}
    lazy = da.from_array(stack, chunks=(1, 37, 50, 2)[: stack.ndim])
    result = enhance(lazy, **options)
    assert isinstance(result, da.Array)
    assert result.chunks == lazy.chunks
    assert np.array_equal(result.compute(), enhance(stack, **options))


@settings(max_examples=8)
@given(st.tuples(st.integers(1, 5), st.integers(20, 200), st.integers(20, 200)))
def test_the_chunks_do_not_matter(chunks):
    stack = micrograph((5, 70, 170)).astype(np.float32)
    stack[2, 30, 80] = np.nan
    result = enhance(da.from_array(stack, chunks=chunks), tile_size=90).compute()
    assert np.array_equal(result, enhance(stack, tile_size=90), equal_nan=True)


def test_the_analysis_reads_a_sample_and_the_rest_waits():
    plane, read = micrograph((512, 512)), []

    def load(block_id=None):
        read.append(block_id[0])
        return plane[None]

    chunks = ((1,) * 2000, (512,), (512,))
    stack = da.map_blocks(load, chunks=chunks, meta=np.empty((0, 0, 0), plane.dtype))
    recipe = analyze(stack, axes="ZYX")
    assert len(read) == 64
    assert {0, 1999} <= set(read)
    read.clear()
    result = enhance(stack, recipe=recipe)
    assert not read
    result[777].compute()
    assert {*range(774, 781)} <= set(read)
    assert len(read) == len(set(read)) <= 22  # One tile, and three planes on either side.
    read.clear()
    enhance(stack, recipe=analyze(plane, stack_axis=None))[777].compute()
    assert read == [777]


def test_a_small_chunk_costs_one_task():
    lazy = da.from_array(micrograph((5, 128, 128)), chunks=(1, 16, 16))
    assert (
        len(enhance(lazy, axes="ZYX", tile_size=64).dask) - len(lazy.dask)
        <= 1.05 * lazy.npartitions
    )


@pytest.mark.parametrize("model", ["photo", "selfennet"])
def test_large_and_empty_chunks(monkeypatch, model):
    monkeypatch.setattr("lowlight_ext.pipeline.lazy._WHOLE_FOR_A_SURVEY", 100)
    monkeypatch.setattr("lowlight_ext.pipeline.surveys._LONGEST_SPAN", 16)
    image = np.ma.masked_less(image_for(model, 90, 250), 1)
    lazy = da.from_array(image, chunks=((0, 90), (100, 0, 150, 0), (3,)), asarray=False)
    result, expected = (enhance(each, model=model, tile_size=64) for each in (lazy, image))
    assert np.array_equal(result.compute().data, expected.data)
    assert np.array_equal(result.compute().mask, expected.mask)
    assert analyze(lazy, in_range="image").ranges == analyze(image, in_range="image").ranges


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("model", MODELS)
def test_24_megapixels_peak_under_one_and_a_half_gibibytes(model):
    script = f"""
import re, numpy, lowlight_ext
image = numpy.random.default_rng(0).integers(0, 30, (4000, 6000, 3), numpy.uint8)
lowlight_ext.enhance(image, model="{model}", device="cpu")
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1.5 * 2**20
