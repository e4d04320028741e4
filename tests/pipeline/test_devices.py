"""The pipeline on accelerators: on a GPU if there is one, and on fakes with injected faults."""

import contextlib
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import fake_device
import numpy as np
import pytest
import torch
from scenes import MODELS, PURE_DENOISER, image_for, largest_difference, micrograph, psnr
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lowlight_ext import Enhancer, Stream, analyze, enhance, methods
from lowlight_ext.engine import choose_device, devices, running
from lowlight_ext.ops import native
from lowlight_ext.pipeline import rendering
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.preview import Preview

every_model = pytest.mark.parametrize("model", MODELS)
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging"


@pytest.fixture
def fake(monkeypatch):
    return fake_device.plug_in(monkeypatch)


@pytest.fixture(params=["apple", "nvidia", "gpu"])
def accelerator(request, monkeypatch):
    """Makes each kind in turn the one that "auto" takes."""
    if request.param != "gpu":
        fake_device.plug_in(monkeypatch, nvidia=request.param == "nvidia")
    elif not torch.accelerator.is_available():
        pytest.skip("needs a GPU")
    assert choose_device("auto").type != "cpu"


@contextlib.contextmanager
def fast_and_loose(precision, *switches):
    """Every setting with which a caller could reach into our work."""
    with contextlib.ExitStack() as undo:
        for switch in switches:
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = precision
        undo.callback(methods._cached.cache_clear)
        methods._cached.cache_clear()
        undo.callback(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(torch.float64)
        undo.callback(torch.set_default_device, None)
        torch.set_default_device("meta")
        undo.callback(torch._C._set_deterministic_algorithms, False)
        torch._C._set_deterministic_algorithms(True)  # The public way imports the compiler.
        with torch.autocast("cpu"):
            yield
            assert torch.is_autocast_enabled("cpu")
        assert {switch.fp32_precision for switch in switches} == {precision}
        assert torch.ones(1).is_meta


class NothingToRound(TorchDispatchMode):
    """Only some processors would really use bfloat16."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if re.search(r"conv|matmul|\.linear$|einsum|\.(add|b)?m[mv]$", str(op.overloadpacket)):
            assert torch.float32 not in [getattr(x, "dtype", None) for x in tree_leaves(args)]
        return op(*args, **kwargs or {})


def small(model):
    image = image_for(model, 40, 72)
    image[9, 9] = image.max() * 5  # A hot pixel.
    return image


def on_both(image, **options):
    return enhance(image, **options), enhance(image, device="cpu", **options)


@every_model
def test_results_are_the_cpus_whatever_the_callers_settings(model, accelerator):
    options = {"model": model, "dtype": "float32", "tile_size": 48}
    expected = enhance(small(model), device="cpu", **options)
    with fast_and_loose("tf32", torch.backends.cuda.matmul):
        assert largest_difference(enhance(small(model), **options), expected) < 1e-4


@every_model
def test_the_callers_settings_change_nothing_on_the_cpu(model):
    options = {"model": model, "dtype": "float32", "device": "cpu"}
    expected = enhance(small(model), **options)
    switches = torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv
    with fast_and_loose("bf16", *switches), NothingToRound():
        assert largest_difference(enhance(small(model), **options), expected) < 1e-4


@pytest.mark.filterwarnings("ignore:the recipe clips")
@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("uint16", PURE_DENOISER),
        (">u2", {"strength": 3}),
        ("uint8", {"dtype": "int8", "in_range": (110, 120)}),
        ("int16", {"preserve_range": True}),
        ("uint16", {"dtype": "uint32"}),
        ("int64", PURE_DENOISER),
        ("float64", {"dtype": "uint16"}),
        ("float16", PURE_DENOISER),
    ],
    ids=str,
)
def test_dtypes_convert_as_on_the_cpu(given, options, accelerator):
    stack = micrograph((3, 24, 40)).astype(given)[:, ::-1]
    if stack.dtype.kind == "f":
        stack[1, 5, 5] = np.nan
    stack.flags.writeable = False
    result, expected = on_both(stack, channel_axis=None, **options)
    assert result.dtype == expected.dtype
    most = 2**16 if result.dtype == np.uint32 else 0.2 if result.dtype.kind == "f" else 1
    np.testing.assert_allclose(result.astype(float), expected, rtol=0, atol=most)
    assert result.dtype == np.uint32 or np.mean(result != expected) < 0.1


def test_every_16_bit_value_goes_there_and_back(accelerator):
    every = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    linear = {"in_range": "dtype", "strength": 0, "denoise": False}
    assert np.array_equal(enhance(every, **linear), every)


def test_tf32_would_show_and_does_not(monkeypatch):
    fake_device.plug_in(monkeypatch, nvidia=True)
    image = micrograph((64, 64), photons=20_000) + np.uint16(30_000)
    options = {**PURE_DENOISER, "dtype": "float32"}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert largest_difference(*on_both(image, **options)) < 0.05
    monkeypatch.setattr(devices, "may_round", lambda _: False)
    assert largest_difference(*on_both(image, **options)) > 1


def test_other_threads_keep_their_settings_meanwhile(accelerator):
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.is_grad_enabled()

    with ThreadPoolExecutor(1) as other, running(choose_device("auto")):
        assert other.submit(settings).result() == (True, True)


@pytest.mark.parametrize(("model", "dtype"), [*zip(MODELS, ["u1", "u2", "u2", "u1"], strict=True)])
def test_pixels_cross_the_bus_once_in_their_own_dtype(model, dtype, fake):
    image = image_for(model, 40, 72).astype(dtype)
    recipe = analyze(image, model=model)
    Plan.of(recipe, (image, None))  # Sends the weights.
    fake.up.clear(), fake.down.clear()
    enhance(image, recipe=recipe)
    curves = 2 * 33 * 12 * 12 * 4 * (model == "photo")
    assert image.nbytes <= fake.up.total() - curves < image.nbytes + 2000
    assert fake.down.total() == image.nbytes


@every_model
def test_the_host_waits_once_for_a_tile(model, fake):
    image = small(model)
    recipe = analyze(image, model=model)
    enhance(image, recipe=recipe)
    fake.waits = 0
    enhance(image, recipe=recipe)
    assert fake.waits == 1


def test_a_stream_gives_the_cpus_frames(accelerator):
    frames = [np.roll(image_for("photo", 40, 72), shift, 1) for shift in range(3)]
    ours, theirs = (list(map(Stream(device=device), frames)) for device in ("auto", "cpu"))
    assert largest_difference(np.array(ours), np.array(theirs)) <= 1


@every_model
def test_an_enhancer_gives_the_cpus_result_where_its_input_is(model, accelerator):
    image = torch.from_numpy(np.atleast_3d(image_for(model, 40, 72)) / np.float32(255))
    batch, enhancer = image.permute(2, 0, 1)[None], Enhancer(model)
    expected, device = enhancer(batch), choose_device("auto")
    result = enhancer.to(device)(batch.to(device))
    assert result.device == device
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=1e-3)


def test_auto_tries_a_device_once_and_falls_back(monkeypatch):
    fake = fake_device.plug_in(monkeypatch, failure=RuntimeError(NO_KERNEL))
    with pytest.warns(RuntimeWarning, match="CPU does the work.*on the device$") as warned:
        results = [*on_both(small("photo")), enhance(small("photo"))]
    assert (len(warned), fake.calls) == (1, 1)
    assert np.ptp(results, axis=0).max() == 0


def test_auto_leaves_a_full_device_alone(monkeypatch):
    fake_device.plug_in(monkeypatch, capacity=0)
    with pytest.warns(RuntimeWarning, match="out of memory"):
        assert choose_device("auto").type == "cpu"


def test_a_named_device_that_cannot_run_is_refused_until_it_can(monkeypatch):
    fake = fake_device.plug_in(monkeypatch, failure=RuntimeError(NO_KERNEL))
    with pytest.raises(ValueError, match=r"cannot run \(CUDA error: no kernel.*pass 'cpu'"):
        enhance(small("photo"), device=fake_device.NAME)
    fake.failure = None
    assert choose_device(fake_device.NAME) == torch.device(fake_device.NAME, 0)


@pytest.mark.filterwarnings("ignore:the recipe clips")
def test_dask_and_a_preview_share_the_device(accelerator):
    da = pytest.importorskip("dask.array")
    image = micrograph((48, 96))
    recipe = analyze(image)
    expected = enhance(image, recipe=recipe, tile_size=48)
    lazy = enhance(da.from_array(image, 48), recipe=recipe, tile_size=48)
    plan = Plan.of(recipe, (image, None), 48)

    def preview():
        shown = Preview(plan)
        covered = shown.look_at(image, plan.layout.whole, 9)
        for _ in range(3):
            shown.exponents(covered, recipe.options), shown.tone_curve(0, recipe.options)
        return shown.pixels(covered, recipe.options)

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(preview), pool.submit(preview), pool.submit(lazy.compute)]
        assert all(np.array_equal(job.result(60), expected) for job in jobs)


def test_analysing_a_lazy_result_does_not_wait_for_itself(fake, monkeypatch):
    da = pytest.importorskip("dask.array")
    lazy, restore = enhance(da.from_array(micrograph((24, 24))), **PURE_DENOISER), rendering.restore

    def impatient(plan, *others):
        lock = devices.exclusive(plan.device)
        assert lock.acquire(timeout=10)
        lock.release()
        return restore(plan, *others)

    monkeypatch.setattr(rendering, "restore", impatient)
    assert analyze(lazy).ranges == analyze(lazy.compute()).ranges


@pytest.mark.parametrize("model", ["photo", "fluorescence"])
def test_a_full_device_gets_smaller_tiles_and_its_memory_back(model, fake):
    image = image_for(model, 24, 300).repeat(2, axis=1)
    recipe = analyze(image, model=model)
    expected, weights = enhance(image, recipe=recipe), fake.used
    fake.capacity = weights + 0.7 * (fake.peak - weights)
    gc.disable()  # A failed attempt's tensors must go at once.
    try:
        assert psnr(enhance(image, recipe=recipe), expected, np.iinfo(image.dtype).max) > 55
        assert fake.used == weights
    finally:
        gc.enable()
    fake.capacity = weights
    with pytest.raises(MemoryError, match=f"out of memory on {fake_device.NAME}"):
        enhance(image, recipe=recipe)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("Invalid buffer size: 9.75 GB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."),
    ],
    ids=repr,
)
def test_each_way_to_run_out_of_memory_is_known(error):
    with pytest.raises(MemoryError), running(torch.device("cpu")):
        raise error


def test_the_cpus_lack_of_memory_is_known_and_other_errors_pass():
    with pytest.raises(MemoryError), running(torch.device("cpu")):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="no kernel"), running(torch.device("cpu")):
        raise RuntimeError(NO_KERNEL)


def test_only_those_who_call_the_ops_hear_of_missing_kernels(monkeypatch, request):
    monkeypatch.setattr(native, "cuda_problem", lambda _: "built without CUDA")
    request.addfinalizer(native._runs_on_gpu.cache_clear)
    with running(torch.device("cpu")):
        assert not native.has_kernels(torch.device("cuda", 98))
    with pytest.warns(RuntimeWarning, match="built without CUDA"):
        assert not native.has_kernels(torch.device("cuda", 98))
