"""What is rare, bright, faulty or not data decides nothing about a micrograph."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from scenes import PURE_DENOISER, camera, discs, largest_difference, micrograph, psnr
from scipy import ndimage

from lowlight_ext import analyze, enhance, enhance_file, read_record

LIGHT = 2 + 30 * discs()
RADIUS = np.hypot(*(np.indices(LIGHT.shape) - 95))
IMAGE = camera(LIGHT)


def shown(image, **options):
    return enhance(image, dtype="float32", **options)


def denoised(image, **options):
    return shown(image, **PURE_DENOISER, **options)


@pytest.mark.parametrize("height", [600, 60_000])
@pytest.mark.parametrize("size", [1.5, 5])
def test_a_bead_draws_no_streaks_and_hides_no_cells(height, size):
    light = LIGHT + height * ndimage.gaussian_filter(1.0 * (size > RADIUS), 1)
    image, ring = camera(light), (size + 7 < RADIUS) & (RADIUS < 40)
    assert np.std((denoised(image) - light)[ring]) < 1.25 * np.std((denoised(IMAGE) - LIGHT)[ring])
    result = shown(image)
    assert np.abs(result - shown(IMAGE))[RADIUS > 20].mean() < 0.02
    assert result[RADIUS > 20].max() < result[95, 95] < 1
    bead = size + 3 > RADIUS
    assert (denoised(image) - 100)[bead].sum() == pytest.approx(light[bead].sum(), rel=0.03)


def test_what_lies_beyond_white_keeps_its_order():
    image, heights = IMAGE.copy(), [500, 900, 3000, 20_000]
    fields = [camera(LIGHT, seed) for seed in range(6)]
    for number, height in enumerate(heights):
        image[20:28, 20 + 40 * number : 28 + 40 * number] = height
    levels = shown(image, recipe=analyze([*fields, image]))[24, 24:180:40]
    assert (np.diff([0.89, *levels, 1]) > 0).all()


@pytest.mark.parametrize(
    "where", [np.s_[100:108, 100:108], np.s_[170:176, 90:180]], ids=["debris", "bar"]
)
@pytest.mark.parametrize("value", [400, 65535])
def test_debris_or_a_scale_bar_leaves_the_other_fields_alone(where, value):
    fields = [camera(2 + 30 * discs(seed=seed), seed) for seed in range(4)]
    before = shown(fields[0], recipe=analyze(fields))
    fields[3][where] = value
    assert largest_difference(shown(fields[0], recipe=analyze(fields)), before) < 0.03


@pytest.mark.parametrize("sampled", [True, False])
def test_one_bright_plane_keeps_its_detail_and_the_record_is_true(tmp_path, sampled):
    light = np.stack([5 + 30 * discs((64, 64))] * 300)
    light[156] *= 10
    stack = camera(light)
    tifffile.imwrite(tmp_path / "a.tif", stack)
    recipe = None if sampled else analyze(stack[:150])
    result = tifffile.imread(*enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", recipe=recipe))
    assert result.max() < 65535
    assert np.corrcoef(result[156].ravel(), light[0].ravel())[0, 1] > 0.7
    assert result[0].max() > 0.6 * 65535
    record = read_record(tmp_path / "b.tif")
    assert record["clipped"] == 0
    assert 0.1 / 300 < record["compressed"] <= 1 / 300


def test_any_clipping_over_a_hundredth_is_counted_and_warned_of(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    with pytest.warns(UserWarning, match="clips"):
        (file,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", in_range=(90, 115))
    burnt = np.mean(tifffile.imread(file) == 65535)
    assert read_record(file)["clipped"] == pytest.approx(burnt, rel=0.05)
    for image in (IMAGE, da.from_array(IMAGE)):
        with pytest.warns(UserWarning, match="clips"):
            enhance(image, in_range=(90, 115))


@pytest.mark.parametrize("width", [1, 16, 700])
@pytest.mark.parametrize(("dtype", "value"), [("uint16", 0), ("float32", -9999), ("int16", -32768)])
def test_padding_changes_nothing_and_comes_back(width, dtype, value):
    padded = np.pad(IMAGE.astype(dtype), ((0, 0), (width, 0)), constant_values=value)
    result = shown(padded)
    difference = np.abs(result[:, width:] - shown(IMAGE))
    assert difference.mean() < 0.02
    assert difference[:, 0].mean() < 0.04
    assert (result[:, :width] == value).all()
    assert f"areas of value {value}" in analyze(padded).methods()
    assert "areas of value" not in analyze(IMAGE).methods()


def test_the_interpolated_rim_of_a_turned_image_leaks_nothing():
    turned, inside = (
        ndimage.rotate(x, 20, order=1, mode="grid-constant") for x in (IMAGE + 400, 1 + 0 * LIGHT)
    )
    truth = ndimage.rotate(LIGHT, 20, order=1)
    result, rim = (
        shown(turned),
        (inside > 0.999) & ndimage.binary_dilation(inside < 0.999, iterations=2),
    )
    assert np.median(result[(inside > 0.999) & (truth < 2.1)]) < 0.12
    assert np.percentile(result[rim & (truth < 2.1)], 95) < 0.25
    assert not result[inside < 0.9].any()


def test_a_recipe_knows_padding_that_it_has_not_seen():
    recipe = analyze(IMAGE)
    result = shown(np.pad(IMAGE, 16), recipe=recipe)[16:-16, 16:-16]
    assert np.abs(result - shown(IMAGE, recipe=recipe))[0].mean() < 0.04


def test_a_true_background_of_zeros_is_not_padding():
    for image in (
        np.random.default_rng(0).poisson(30 * discs()),
        np.where(LIGHT > 8, IMAGE - 100, 0),
    ):
        assert analyze(image).ranges[0][0] == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("lazy", [False, True])
def test_masked_pixels_are_as_nan_and_the_mask_comes_back(dtype, lazy):
    mask = np.zeros(IMAGE.shape, bool)
    mask[:20, :40] = mask[100, 100] = True
    image = np.ma.array(np.where(mask, 9999, IMAGE).astype(dtype), mask=mask)
    result = shown(da.from_array(image, 50, asarray=False)).compute() if lazy else shown(image)
    assert np.array_equal(np.ma.getmaskarray(result), mask)
    assert np.array_equal(
        result.filled(np.nan), shown(np.where(mask, np.nan, IMAGE).astype("f4")), equal_nan=True
    )


@pytest.mark.parametrize("rate", [0.001, 0.005, 0.02, 0.2, 1])
@pytest.mark.parametrize("planes", [(), (6,)])
def test_a_blank_field_of_photon_counts_stays_dark(rate, planes):
    counts = np.random.default_rng(0).poisson(rate, (*planes, 192, 192)).astype(np.uint16)
    assert np.percentile(shown(counts), 99) < 0.15


@pytest.mark.parametrize(
    ("photons", "offset", "side"),
    [(0.1, 0, 256), (0.1, 0, 512), (0.4, 0, 256), (2, 0, 256), (0.4, 100, 256)],
)
def test_few_counts_keep_their_sum_as_integers(photons, offset, side):
    counts = np.random.default_rng(0).poisson(photons * (discs((side, side)) + 0.08))
    result = enhance((counts + offset).astype(np.uint16), **PURE_DENOISER) - np.int64(offset)
    for region in (np.s_[:, :], np.s_[:128], np.s_[100:, 100:]):
        assert result[region].sum() == pytest.approx(counts[region].sum(), rel=0.05)
    tiled = enhance((counts + offset).astype(np.uint16), tile_size=90, **PURE_DENOISER)
    assert np.mean(tiled != result + offset) < 0.002


@pytest.mark.parametrize(("ground", "halo"), [(60, 0), (300, 4)], ids=["brightfield", "phase"])
def test_cells_that_are_darker_than_their_ground_are_not_clipped(ground, halo):
    cells = discs(count=4)
    rim = ndimage.gaussian_filter(ndimage.morphological_gradient(cells, 3) * (cells < 0.2), 1)
    light = ground * (1 - 0.6 * cells + 3 * halo * rim)
    result = shown(camera(light))
    assert np.mean(result == 0) < 0.01
    assert np.corrcoef(result.ravel(), light.ravel())[0, 1] > 0.97
    assert result[cells > 0.4].mean() < 0.7 * np.median(result)


@pytest.mark.parametrize("values", [(65535,), (200,), (0,), (4000, 3000)])
def test_hot_and_dead_pixels_are_removed(values):
    spoilt, places = IMAGE.copy(), np.argwhere(LIGHT[:-2, 1:-3] < 2.01)[50::701] + np.array([0, 1])
    for shift, value in enumerate(values):
        spoilt[places[:, 0], places[:, 1] + shift] = value
    assert np.abs(denoised(spoilt) - 102)[*places.T].max() < 2.5
    assert psnr(shown(spoilt), shown(IMAGE), 1) > 36


@pytest.mark.parametrize("sigma", [0.62, 0.8])
@pytest.mark.parametrize("height", [60, 3000])
def test_a_sharp_spot_is_not_taken_for_a_hot_pixel(sigma, height):
    spot = height * np.exp(-(RADIUS**2) / (2 * sigma**2))
    assert denoised(camera(2 + spot))[95, 95] - 102 > 0.65 * height


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("planes", [(), (7,)])
def test_stripes_are_removed(axis, planes):
    stripes = np.expand_dims(np.random.default_rng(1).normal(0, 1.5, len(LIGHT)), axis)
    error = (
        denoised(camera(np.broadcast_to(LIGHT, (*planes, *LIGHT.shape))) + stripes) - 100 - LIGHT
    )
    assert np.mean(error * stripes) / np.mean(stripes**2) < 0.25


@pytest.mark.parametrize("denoise", [True, False])
def test_more_strength_never_darkens(denoise):
    image = camera(LIGHT + 9000 * (RADIUS < 3))
    results = [shown(image, strength=s, denoise=denoise) for s in (1, 2, 5, 10, 20, 50, 100)]
    assert np.diff(results, axis=0).min() > -1e-3


@pytest.mark.parametrize("alpha", [255, np.arange(192)])
def test_alpha_survives_and_the_colours_are_stains(alpha):
    stains = np.dstack([camera(LIGHT, seed) - 90 for seed in range(3)]).astype(np.uint8)
    rgba = np.dstack([stains, np.full(LIGHT.shape, alpha, np.uint8)])
    result = enhance(rgba, model="fluorescence")
    assert np.array_equal(result[..., 3], rgba[..., 3])
    assert np.array_equal(result[..., :3], enhance(stains, model="fluorescence"))
    assert len(analyze(rgba, model="fluorescence", channel_axis=-1).ranges) == 4


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 255), ("uint16", 4095), ("uint16", 65535), ("float32", 1)]
)
def test_a_wholly_saturated_image_is_white(dtype, value):
    image = np.full((20, 30), value, dtype)
    assert shown(image) == pytest.approx(1)
    assert "left unchanged" in analyze(image, **PURE_DENOISER).methods()
    assert np.array_equal(enhance(image, **PURE_DENOISER), image)


def test_the_noise_is_measured():
    light = 200 * ndimage.gaussian_filter(discs((400, 400), count=60), 3)
    recipe = analyze(camera(light) * 3.0)
    assert recipe.noise[0] == pytest.approx(6, rel=0.15)
    assert recipe.curves[0].gain == pytest.approx(3, rel=0.2)


def test_a_padded_image_in_fortrans_order_gives_the_same():
    image = np.pad(micrograph((48, 64)), 12)
    assert np.array_equal(enhance(np.asfortranarray(image)), enhance(image))
