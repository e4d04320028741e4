"""FITS from colour cameras, packed, and with parts that are not images."""

import gzip

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from files import copied, valid_ome, write_fits
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import NEUTRAL, micrograph

from lowlight_ext import enhance_file
from lowlight_ext.formats import dispatch

IMAGE = micrograph((24, 40))
X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


def test_a_colour_cameras_colours_survive_denoising(tmp_path):
    light = np.tile([[19, 28], [28, 11]], (48, 48))
    raw = (np.random.default_rng(0).poisson(light) + 100).astype("int16")
    fits.writeto(tmp_path / "a.fits", raw, fits.Header({"BAYERPAT": "RGGB", "FILTER": "L"}))
    output = copied(tmp_path / "a.fits", denoise=True, dtype="float32")
    result = tifffile.imread(output)
    assert result.mean(axis=(1, 2)) == pytest.approx([119, 128, 128, 111], abs=0.7)
    assert result[0].std() < raw[::2, ::2].std() / 2
    channels = valid_ome(output).images[0].pixels.channels
    assert [channel.name for channel in channels] == ["L R", "L G1", "L G2", "L B"]
    assert channels[3].color.as_rgb_tuple() == (0, 0, 255)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["RGGB", "GBRG", "BGGR", X_TRANS]),
    st.tuples(st.sampled_from([1, 2]), st.integers(12, 19), st.integers(12, 19)),
    st.tuples(st.integers(0, 1), st.integers(0, 1), st.sampled_from(["TOP-DOWN", "BOTTOM-UP"])),
    st.integers(0, 1),
)
def test_each_channel_holds_the_pixels_of_its_filter(tmp_path_factory, pattern, shape, how, start):
    side, (down, right, order) = round(len(pattern) ** 0.5), how
    rows, columns = np.indices(shape[1:])
    rows = rows[::-1] if order == "BOTTOM-UP" else rows
    letters = np.array(list(pattern))[(rows + down) % side * side + (columns + right) % side]
    numbers = np.arange(np.prod(shape), dtype="int16").reshape(shape)
    keywords = {"BAYERPAT": pattern, "YBAYROFF": down, "XBAYROFF": right, "ROWORDER": order}
    fits.writeto(path := tmp_path_factory.mktemp("fits") / "a.fits", numbers, fits.Header(keywords))
    with dispatch.opened(path) as document:
        (series,) = dispatch.loaded(document).series
        last = tuple(slice(size - 1 - start, size) for size in series.pixels.shape)
        assert np.array_equal(document.series[0].pixels[last], series.pixels[last])
    assert np.array_equal(np.unique(series.pixels), numbers.ravel())
    for name, channel in zip(series.channel_names, np.moveaxis(series.pixels, -3, 0), strict=True):
        assert set(letters.ravel()[channel % letters.size].ravel()) == {name[0]}


@pytest.mark.parametrize(
    ("pattern", "pixels"), [("NONE", IMAGE), ("INVALID", IMAGE), ("RGGB", np.stack([IMAGE] * 3))]
)
def test_what_is_no_mosaic_stays_whole(tmp_path, pattern, pixels):
    fits.writeto(tmp_path / "a.fits", pixels, fits.Header({"BAYERPAT": pattern}))
    with dispatch.opened(tmp_path / "a.fits") as document:
        assert document.series[0].pixels.shape == pixels.shape


def test_packed_files_are_found_in_a_folder(tmp_path):
    fits.writeto(tmp_path / "a.fits.gz", IMAGE)
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(IMAGE)]).writeto(tmp_path / "b.fits.fz")
    (tmp_path / "c.tar.gz").write_bytes(gzip.compress(bytes(5000)))
    (tmp_path / "d.map").write_text("not of an electron microscope" * 100)
    with pytest.warns(UserWarning, match="passed over"):
        outputs = enhance_file(tmp_path, tmp_path / "out", **NEUTRAL)
    assert [output.name for output in outputs] == ["a.ome.tif", "b.ome.tif"]
    assert np.array_equal([tifffile.imread(output) for output in outputs], [IMAGE] * 2)


def test_a_cut_gzip_file_is_refused(tmp_path):
    fits.writeto(path := tmp_path / "a.fits.gz", IMAGE)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"a\.fits\.gz: it is cut short"):
        copied(path)


def test_parts_that_are_not_standard_are_named_plainly(tmp_path):
    fits.HDUList([fits.PrimaryHDU(IMAGE), fits.ImageHDU(IMAGE)]).writeto(
        path := tmp_path / "a.fits"
    )
    content = path.read_bytes()
    path.write_bytes(content.replace(b"'IMAGE   '", b"'FOREIGN '"))
    with pytest.warns(UserWarning, match="extension 1 is of a type that is not standard"):
        assert np.array_equal(tifffile.imread(copied(path)), IMAGE)
    path.write_bytes(content.replace(b"   T / conforms", b"   F / conforms"))
    with pytest.raises(ValueError, match=r"a\.fits: .* does not follow the FITS standard$"):
        copied(path, "b.tif")


def test_an_erased_extension_is_refused_and_padding_is_not(tmp_path):
    write_fits(path := tmp_path / "a.fits", np.stack([IMAGE] * 2))
    content = path.read_bytes()
    path.write_bytes(content + bytes(2880))
    assert len(valid_ome(copied(path)).images) == 2
    path.write_bytes(content[: content.index(b"XTENSION")].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match="damaged, after its part 1"):
        copied(path, "b.tif")
