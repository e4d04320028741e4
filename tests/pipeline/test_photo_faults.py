"""Kinds of photo on which tones easily go wrong: each changes smoothly, and keeps its colours."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scenes import largest_difference, psnr, stains, through_jpeg
from skimage import color, data

from lowlight_ext import analyze, enhance, enhance_file, read_record

PHOTOS = {name: getattr(data, name)()[::3, ::3] for name in ("astronaut", "coffee", "chelsea")}
PANORAMA = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description
xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="equirectangular"
GPano:FullPanoWidthPixels="%d" GPano:CroppedAreaImageWidthPixels="400"/></rdf:RDF></x:xmpmeta>"""


def darker(photo, stops, deviation=0):
    light = color.rgb2xyz(photo) / 2**stops
    noise = np.random.default_rng(1).normal(0, deviation, photo.shape)
    return (255 * color.xyz2rgb(light) + noise).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("name", PHOTOS)
def test_less_light_gives_no_jump_and_about_the_same_photo(name):
    results = [enhance(darker(PHOTOS[name], stops)) for stops in np.arange(0, 4.1, 0.25)]
    assert np.abs(np.diff([result.mean() for result in results])).max() < 10
    assert min(psnr(result, PHOTOS[name], 255) for result in results) > 19


@pytest.mark.parametrize("stops", [2, 3, 4])
@pytest.mark.parametrize("name", PHOTOS)
def test_colours_keep_their_hue_and_chroma(name, stops):
    photos = PHOTOS[name], enhance(darker(PHOTOS[name], stops))
    before, after = (color.rgb2lab(photo)[..., 1:] @ (1, 1j) for photo in photos)
    vivid = abs(before) > 15
    assert 0.8 < abs(after[vivid]).mean() / abs(before[vivid]).mean() < 1.2
    assert np.median(abs(np.angle(after[vivid] / before[vivid], deg=True))) < 5


def test_noisy_grey_stays_grey():
    grey = np.dstack([data.camera()[::2, ::2]] * 3)
    result = enhance(darker(grey, 5, deviation=2))
    assert np.ptp(result[grey[..., 0] < 40].mean(axis=0)) < 4


@pytest.mark.parametrize("tint", [(1, 0.05, 0.05), (1, 0.5, 0.04), (0.04, 0.3, 1)], ids=str)
def test_a_photo_under_a_coloured_lamp_keeps_that_colour(tint):
    photo = (PHOTOS["astronaut"] ** 2.0 / 500 * tint).round().astype(np.uint8)
    assert analyze(photo).architecture == "photo"
    means = enhance(photo).mean(axis=(0, 1))
    assert means.min() < 0.3 * means.max()


@pytest.mark.parametrize("stops", [2, 3, 4])
def test_a_small_lamp_leaves_the_rest_about_as_it_was(stops):
    changes = []
    for photo in PHOTOS.values():
        dark = darker(photo, stops)
        with_lamp = dark.copy()
        with_lamp[20:30, 20:30] = 255
        changes.append(np.abs(enhance(with_lamp).astype(int) - enhance(dark))[50:].mean())
    assert np.mean(changes) < 8


@pytest.mark.parametrize("weights", [(200, 0, 0), (0, 60, 0), (0, 0, 150)], ids=str)
def test_what_jpeg_leaks_from_one_stain_is_no_lamp(weights):
    assert analyze(through_jpeg(stains(*weights))).architecture == "fluorescence"


def test_a_raised_floor_is_no_fog_and_no_height_is_special():
    results = [enhance(darker(PHOTOS["astronaut"], 4) + np.uint8(floor)) for floor in range(28)]
    assert max(np.percentile(result, 1) for result in results) < 25
    assert np.abs(np.diff([result.mean() for result in results])).max() < 3


@pytest.mark.parametrize("sky", [(2, 1, 2), (3, 2, 4)])
def test_a_night_sky_of_a_few_levels_does_not_turn_purple(sky):
    light = data.coffee() ** 2.0 / 400 + sky
    light[:180] = sky
    night = np.random.default_rng(0).normal(light, 1.2).clip(0, 255).round().astype(np.uint8)
    assert enhance(night)[:150].mean((0, 1)).max() < 30


def test_the_sky_between_stars_stays_dark():
    assert np.median(enhance(data.hubble_deep_field()[::3, ::3])) < 45


def test_a_dark_screenshot_gets_no_clouds():
    shot = Image.new("RGB", (480, 300), (24, 26, 30))
    for row in range(14):
        ImageDraw.Draw(shot).text((140, 8 + 20 * row), "while queue: visit(queue.pop()) " * 2)
    assert np.ptp(enhance(shot)[:, :130], axis=(0, 1)).max() <= 4


def test_shadows_act_on_a_photo_that_is_left_alone():
    photo = PHOTOS["astronaut"]
    shade = (photo.mean(axis=2) > 15) & (photo.mean(axis=2) < 60)
    means = [enhance(photo, shadows=amount)[shade].mean() for amount in (1, 1.5, 2)]
    assert 1.1 * means[0] < means[1] < means[2] / 1.1


def test_the_order_of_a_list_does_not_matter():
    frames = [darker(PHOTOS["coffee"], 4, deviation) for deviation in np.linspace(0, 6, 45)]
    first, second = (enhance(frames[30], recipe=analyze(each)) for each in (frames, frames[::-1]))
    assert np.abs(first / 1 - second).mean() < 1


@pytest.mark.parametrize("top", [255, 4095])
def test_one_sample_past_a_depth_changes_little(top):
    noise = np.random.default_rng(0).normal(0, top / 200, PHOTOS["coffee"].shape)
    photo = (PHOTOS["coffee"] / 255 * top + noise).clip(0, top).astype(np.uint16)
    plain, photo[3, 3, 1] = enhance(photo, dtype=float), top + 1
    assert np.abs(enhance(photo, dtype=float) - plain).mean() < 0.01


@pytest.mark.parametrize(("maker", "model"), [("Maker", "photo"), (None, "fluorescence")])
def test_a_grey_jpeg_from_a_camera_is_a_photo(maker, model, tmp_path):
    exif = Image.Exif()
    exif.update({0x10F: maker} if maker else {})
    Image.fromarray(data.camera()[::4, ::4] // 4).save(tmp_path / "a.jpg", exif=exif)
    (result,) = enhance_file(tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert read_record(result)["architecture"] == model


def test_the_ends_of_a_panorama_meet(tmp_path):
    scene = data.coffee()[:200, :400] // 6
    scene[:60], scene[60:, :60], scene[60:, -60:] = 210, 8, 90
    scene[60:, [0, -1]] = 28

    def seam(whole_width):
        Image.fromarray(scene).save(tmp_path / "a.jpg", xmp=PANORAMA % whole_width, quality=100)
        (path,) = enhance_file(tmp_path / "a.jpg", tmp_path / f"{whole_width}.png", denoise=False)
        result = np.array(Image.open(path))[100:]
        return largest_difference(result[:, 0], result[:, -1])

    assert seam(400) <= 1 < 3 < seam(900)


@pytest.mark.parametrize("level", [0, 3, 128, 255])
@pytest.mark.parametrize("size", [(1, 1), (50, 70)], ids=str)
def test_one_grey_stays_one_grey(level, size):
    result = enhance(np.full((*size, 3), level, np.uint8), dtype=float)
    assert np.ptp(result) < 1e-6
    assert level / 255 - 1e-6 <= result.mean() <= (level > 0)


def test_lifting_shadows_makes_no_fog_of_a_tinted_black():
    scene = PHOTOS["astronaut"] ** 3.0 / 255**2
    photo = np.maximum(scene, (15, 4, 16)).round().astype(np.uint8)
    assert np.percentile(enhance(photo).mean(axis=2), 5) < np.percentile(photo.mean(axis=2), 5) + 15
