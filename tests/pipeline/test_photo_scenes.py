"""What is part of a photo's scene, what its range is, and when "auto" takes it for one."""

import numpy as np
import pytest
from PIL import Image
from scenes import NEUTRAL, dark_photo, psnr, stains, through_jpeg, well_lit
from skimage import data

from lowlight_ext import analyze, enhance

RADIUS = np.hypot(*(np.mgrid[:96, :128] - [[[48]], [[64]]]))


@pytest.mark.parametrize(
    "image",
    [
        stains(0, 40, 40),
        stains(0, 200, 0),
        stains(60, 150, 90),
        stains(80, 80, 0)[..., [0, 1, 0]],
        through_jpeg(stains(0, 120, 120)),
        stains(30, 30, 30) * np.uint16(16) + np.uint16(100),
    ],
    ids=["two", "one", "three", "magenta and green", "JPEG", "16 bits"],
)
def test_stains_on_black_are_fluorescence(image):
    assert analyze(image).architecture == "fluorescence"
    assert np.median(enhance(image, dtype=float).max(axis=2)) < 0.3


@pytest.mark.parametrize(
    "image",
    [
        data.hubble_deep_field()[::2, ::2],
        data.rocket() // 6,
        (data.rocket() ** 3.0 / 255**2 * [1, 0.6, 0.2]).astype(np.uint8),
        (data.astronaut() ** 3.0 / 255**2 / 5).astype(np.uint8),
        np.random.default_rng(0).poisson(0.3, (128, 128, 3)).astype(np.uint8),
    ],
    ids=["stars", "dusk", "sodium light", "low key", "noise"],
)
def test_night_is_a_photo(image):
    assert analyze(image).architecture == "photo"


def test_a_list_tells_what_its_first_image_cannot():
    blank, grey = stains(0.01, 0.01, 0.01), stains(90, 0, 0)[..., [0, 0, 0]]
    assert {analyze(image).architecture for image in (blank, grey)} == {"photo"}
    assert analyze([blank, grey]).architecture == "fluorescence"
    assert analyze([stains(0, 40, 40), *[data.rocket() // 6] * 3]).architecture == "photo"


def test_no_real_dark_photo_is_taken_for_stains(data):
    paths = [*(data / "dicm").iterdir(), *(data / "outdoor/train").glob("deepfuse*/0.jpg")]
    assert {analyze(Image.open(path)).architecture for path in paths} == {"photo"}


def test_hidden_pixels_set_no_tones():
    seen = RADIUS < 40
    black, white = (
        np.dstack([np.where(seen[..., None], dark_photo(), under), seen * np.uint8(255)])
        for under in np.uint8([0, 255])
    )
    assert analyze(black).curves == analyze(white).curves
    assert np.array_equal(*(enhance(each, denoise=False)[seen] for each in (black, white)))


@pytest.mark.parametrize(
    ("rows", "columns", "level"), [(2, 2, 255), (30, 0, 0), (0, 50, 0), (12, 12, 128)]
)
def test_frames_and_bars_set_no_exposure(rows, columns, level):
    framed = np.pad(dark_photo(), [(rows,), (columns,), (0,)], constant_values=level)
    inside = enhance(framed)[rows : rows + 96, columns : columns + 128]
    assert inside.mean() == pytest.approx(enhance(dark_photo()).mean(), rel=0.08)


@pytest.mark.parametrize("model", ["photo", "selfennet"])
@pytest.mark.parametrize(("white", "value"), [(1, 1.3), (1, 40), (255, 400)])
def test_a_few_floats_above_white_do_not_move_it(model, white, value):
    photo = (well_lit() + 0.25) / 256 * white
    photo[::30, ::30] = value
    assert analyze(photo, model=model).ranges[0] == (0, white)


def test_whole_numbers_in_a_float_are_8_bit_levels_however_dark():
    photo = np.zeros((64, 64, 3))
    photo[:4, :4], photo[8:] = 9, 1
    assert analyze(photo).ranges[0] == (0, 255)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV", "RGBX", "PA", "LA", "RGBa"])
def test_a_pillow_image_is_read_as_it_shows(mode):
    photo = Image.fromarray(well_lit())
    first = {"PA": "P", "RGBa": "RGBA"}.get(mode, mode)
    result = enhance(photo.convert(first).convert(mode), **NEUTRAL)
    expected = np.asarray(photo.convert("L").convert("RGB") if mode == "LA" else photo)
    assert result.shape[2] == 3 + (mode[-1] in "Aa")
    assert psnr(result[..., :3], expected, 255) > 21


@pytest.mark.parametrize("alpha", [0, 255])
@pytest.mark.parametrize("colour", [(0, 0, 0), (9, 20, 4), (255, 0, 0), (255, 255, 255)], ids=str)
@pytest.mark.parametrize("size", [(1, 1), (40, 33)], ids=str)
def test_one_pixel_one_colour_and_nothing_visible(size, colour, alpha):
    image = np.full((*size, 4), (*colour, alpha), np.uint8)
    result = enhance(image)
    assert (result == result[0, 0]).all()
    assert result[0, 0, 3] == alpha
    assert alpha or np.array_equal(result, image)
