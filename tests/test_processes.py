"""Signals and forks."""

import gc
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from scenes import MODELS, dark_photo, micrograph

import lowlight_ext
from lowlight_ext.cli import commands, main
from lowlight_ext.engine import workspace


def python_calls(action):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def test_no_code_runs_when_a_tensor_dies():
    tensors = [workspace.empty((1, 3, 8, 8))]
    assert python_calls(tensors.clear) == []


@pytest.mark.parametrize("model", MODELS)
def test_enhancing_leaves_nothing_to_a_finaliser_that_would_drop_an_interrupt(model):
    image = micrograph((5, 40, 48)) if model == "fluorescence" else dark_photo(40, 48)
    lowlight_ext.enhance(image, model=model)
    gc.collect()
    calls = python_calls(lambda: (lowlight_ext.enhance(image, model=model), gc.collect()))
    assert len(calls) > 100
    assert weakref.finalize.__call__.__code__ not in calls
    own = [code for code in calls if "lowlight_ext" in Path(code.co_filename).parts]
    assert not [code for code in own if code.co_name == "__del__"]


def test_the_memory_that_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(workspace, "_KEPT_BYTES", 2**20)
    monkeypatch.setattr(workspace, "_loans", {})  # Or larger ones of earlier tests are reused.
    tensors = [workspace.empty((1, 1, side, 256)) for side in (2000, 300, 300, 300, 300, 300)]
    del tensors
    assert 2**19 < sum(len(memory) for memory, _ in workspace._loans.values()) <= 2**20


def test_threads_are_never_lent_the_same_memory():
    def keeps_its_values(value):
        tensors = (workspace.empty((1, 1, 64, 64)).fill_(value) for _ in range(300))
        return all(torch.all(each == value) for each in tensors)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keeps_its_values, range(4)))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_that_lands_in_a_librarys_finaliser_stops_the_command(monkeypatch, number, status):
    def work(**_):
        weakref.finalize(threading.Event(), signal.raise_signal, number)
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.setattr(commands, "info", work)
    # A shell starts its background jobs with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit, match=str(status)):
            sys.exit(main(["info"]))
    finally:
        signal.signal(signal.SIGINT, previous)


FORKS = """
import multiprocessing, sys, numpy as np, torch
from lowlight_ext import enhance, enhance_file, ops, samples
from tifffile import imwrite

def work(name):
    pixels = torch.linspace(0, 1, 2**18).view(1, 1, 512, 512)
    enhance_file("stack.tif", name + ".zarr")
    return enhance(stack), enhance(photo), ops.ssim(pixels, pixels / 2).item()

torch.set_num_threads(2)
stack, photo = samples.dim_micrograph()[:5, :128, :128], samples.dim_photo()[:200, :200]
imwrite("stack.tif", stack[0])
expected = work("parent")
with multiprocessing.get_context("fork").Pool(2) as pool:
    for results in pool.map_async(work, ["a", "b"]).get(100):
        for result, wanted, tolerance in zip(results, expected, (1, 1, 1e-6)):
            np.testing.assert_allclose(result, wanted, atol=tolerance)
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_pool_forked_after_a_first_call_gives_the_same_results(tmp_path):
    subprocess.run([sys.executable, "-c", FORKS], cwd=tmp_path, check=True)
