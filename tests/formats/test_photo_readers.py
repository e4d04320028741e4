"""Each reader of photos gives the pixels that its file shows."""

import gc
import shutil

import numpy as np
import pillow_heif
import pytest
from files import write_picture
from PIL import Image
from scenes import NEUTRAL, dark_photo, largest_difference

from lowlight_ext import enhance_file
from lowlight_ext.formats import dispatch
from lowlight_ext.formats.views import whole

SUFFIXES = [".png", ".jpg", ".webp", ".bmp", ".gif", ".avif", ".jp2", ".heic"]


def test_a_phones_heic_keeps_its_pixels_profile_and_exif(data, tmp_path):
    source = data / "formats/phone.heic"
    with pytest.warns(UserWarning, match="1 more image"):
        (output,) = enhance_file(source, tmp_path / "a.png", **NEUTRAL)
    expected = pillow_heif.open_heif(source)
    with Image.open(output) as result:
        assert np.array_equal(result, expected)
        assert result.info["icc_profile"] == expected.info["icc_profile"]
        assert (result.getexif()[271], result.getexif().get(274, 1)) == ("Apple", 1)


def test_a_folder_of_small_heics_is_read_as_libheif_decodes_them(data, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        shutil.copy(data / "awkward/heif_small_rgb8.heif", tmp_path / f"in/{name}.heif")
    outputs = enhance_file(tmp_path / "in", tmp_path / "out", suffix=".png", **NEUTRAL)
    expected = dispatch.read_picture(data / "awkward/heif_small_rgb8_decoded.png")
    assert len(outputs) == 3
    assert max(largest_difference(dispatch.read_picture(o), expected) for o in outputs) <= 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pixels_outlive_their_file_and_its_decoder(tmp_path, suffix):
    photo = dark_photo(64, 64)
    write_picture(tmp_path / f"a{suffix}", photo)
    write_picture(tmp_path / f"b{suffix}", 255 - photo)
    with dispatch.opened(tmp_path / f"a{suffix}") as document:
        pixels = whole(document.series[0].pixels)
        expected = pixels.copy()
    del document
    gc.collect()
    for _ in range(3):  # These would take the memory, if it had been freed.
        dispatch.read_picture(tmp_path / f"b{suffix}")
    assert np.array_equal(pixels, expected)
    assert np.abs(pixels - photo.astype(int)).mean() < 4
