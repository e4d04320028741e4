"""Cameras' raw files are developed, and then enhanced like any photo."""

import numpy as np
import pytest
import tifffile
from files import copied
from scenes import psnr
from scipy.ndimage import gaussian_filter
from skimage import color, data

from lowlight_ext import enhance, enhance_file, read_record

PHOTO = gaussian_filter(data.coffee()[:192, 100:356] / 255, (1.5, 1.5, 0))
XYZ_TO_SRGB = np.linalg.inv(color.colorconv.xyz_from_rgb)
SENSITIVITY = np.array([0.5, 1, 0.625])


def write_dng(path, exposure, orientation=1):
    """A sensor with sRGB's primaries, 14 bits and an offset."""
    light = color.rgb2xyz(PHOTO) @ XYZ_TO_SRGB.T * SENSITIVITY * exposure
    filters = np.tile([[0, 1], [1, 2]], (96, 128))
    counts = 512 + (16383 - 512) * np.take_along_axis(light, filters[..., None], 2)[..., 0]

    def fractions(values):
        return [part for each in np.ravel(values) for part in (round(each * 10000), 10000)]

    tags = [
        (271, "s", 0, "Maker"),
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, 512),
        (50717, "H", 1, 16383),
        (50721, "2i", 9, fractions(SENSITIVITY[:, None] * XYZ_TO_SRGB)),
        (50728, "2I", 3, fractions(SENSITIVITY)),
        (50778, "H", 1, 21),
    ]
    tifffile.imwrite(
        path, counts.round().astype("u2"), photometric="cfa", extratags=tags, metadata=None
    )
    return path


@pytest.mark.parametrize("exposure", [1, 0.8, 0.05])
def test_it_is_developed_with_its_white_balance_and_not_brightened(tmp_path, exposure):
    result = tifffile.imread(copied(write_dng(tmp_path / "a.dng", exposure)))
    assert result.dtype == np.uint16
    assert psnr(result / 65535, color.xyz2rgb(color.rgb2xyz(PHOTO) * exposure), 1) > 40


def test_it_comes_out_upright(tmp_path):
    result = tifffile.imread(copied(write_dng(tmp_path / "a.dng", 1, orientation=6)))
    assert psnr(result / 65535, np.rot90(PHOTO, -1), 1) > 40


def test_a_dark_one_in_a_folder_becomes_a_bright_tiff(tmp_path):
    (tmp_path / "in").mkdir()
    write_dng(tmp_path / "in/a.DNG", 0.03)
    (result,) = enhance_file(tmp_path / "in", tmp_path / "out")
    assert (result.name, read_record(result)["architecture"]) == ("a.tif", "photo")
    twin = enhance(color.xyz2rgb(color.rgb2xyz(PHOTO) * 0.03))
    assert psnr(tifffile.imread(result) / 65535, twin, 1) > 30
    assert twin.mean() > 0.7 * PHOTO.mean()


def test_a_cut_one_is_refused(tmp_path):
    path = write_dng(tmp_path / "a.dng", 1)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(ValueError, match="damaged"):
        copied(path)
