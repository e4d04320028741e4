"""What samples mean: depth, palettes, inks, stains, alpha and missing data."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from files import copied, write_packed_tiff
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
from scenes import dark_photo, largest_difference, micrograph, well_lit

from lowlight_ext import enhance, enhance_file
from lowlight_ext.formats.dispatch import read_picture

GREY = (micrograph((32, 48)) - 90).astype(np.uint8)
PHOTO = well_lit(32, 48)


def with_palette(path, indices, palette):
    picture = Image.fromarray(indices)
    picture.putpalette(np.asarray(palette).round().astype(np.uint8).tobytes())
    picture.save(path)
    return path


@pytest.mark.parametrize("suffix", [".stk", ".lsm", ".dng", ".png", ".dat"])
def test_a_format_is_known_by_its_content(tmp_path, suffix):
    tifffile.imwrite(tmp_path / f"a{suffix}", micrograph(), metadata=None)
    assert np.array_equal(tifffile.imread(copied(tmp_path / f"a{suffix}")), micrograph())


@pytest.mark.parametrize(
    ("name", "tag"), [("a.tif", (50706, "B", 4, (1, 4, 0, 0))), ("a.NEF", (271, "s", 0, "NIKON"))]
)
def test_a_raw_file_is_refused_and_its_preview_not_taken_for_it(tmp_path, name, tag):
    tifffile.imwrite(tmp_path / name, PHOTO, extratags=[tag], metadata=None)
    with pytest.raises(ValueError, match="camera's raw file"):
        copied(tmp_path / name)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".bmp"])
@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 255, 0), (255, 128, 0)])
def test_under_a_ramp_the_values_are_the_data(tmp_path, suffix, colour):
    ramp = np.linspace(0, colour, 256)
    source = with_palette(tmp_path / f"a{suffix}", GREY, ramp)
    with Image.open(enhance_file(source, tmp_path / f"b{suffix}")[0]) as result:
        assert np.array_equal(result, enhance(GREY))
        assert largest_difference(result.convert("RGB"), ramp[enhance(GREY)]) <= 1


def test_a_shuffled_grey_palette_is_read_as_the_grey_that_it_shows(tmp_path):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    source = with_palette(tmp_path / "a.gif", np.argsort(order).astype("u1")[GREY], order.repeat(3))
    assert np.array_equal(read_picture(source), GREY)


def test_a_palette_keeps_its_transparency(tmp_path):
    Image.fromarray(np.dstack([PHOTO, GREY])).quantize(50).save(tmp_path / "a.png")
    expected = imagecodecs.imread(tmp_path / "a.png")
    assert np.array_equal(imagecodecs.imread(copied(tmp_path / "a.png", "b.png")), expected)


@settings(max_examples=30)
@example(24, False, "<")
@example(24, True, ">")
@given(st.sampled_from([1, 2, 3, 4, 5, 6, 7, 10, 12, 14, 24]), st.booleans(), st.sampled_from("<>"))
def test_any_depth_is_read_as_its_twin(tmp_path, bits, colour, order):
    colour &= bits > 1
    stored = np.random.default_rng(bits).integers(0, 2**bits, (5, 7, 3) if colour else (5, 7))
    write_packed_tiff(tmp_path / "a.tif", stored, bits, order)
    white = 255 if bits < 8 else 65535 if colour else 2**bits - 1  # Deep grey stays in counts.
    assert (
        largest_difference(read_picture(tmp_path / "a.tif"), stored * white / (2**bits - 1)) < 0.51
    )


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_inks_become_rgb_of_the_same_depth(tmp_path, planar, dtype):
    inks, scale = np.dstack([PHOTO, GREY]), np.iinfo(dtype).max // 255
    expected = np.array(Image.frombytes("CMYK", (48, 32), inks.tobytes()).convert("RGB"), float)
    stored = (np.moveaxis(inks, -1, 0) if planar else inks).astype(dtype) * scale
    layout = {"planarconfig": "separate" if planar else "contig", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="separated", **layout)
    result = tifffile.imread(copied(tmp_path / "a.tif"))
    assert result.dtype == dtype
    assert largest_difference(result / scale, expected) <= 1


def test_lab_becomes_rgb(tmp_path):
    profiles = map(ImageCms.createProfile, ("sRGB", "LAB"))
    lab = ImageCms.profileToProfile(Image.fromarray(PHOTO), *profiles, outputMode="LAB")
    lab.save(tmp_path / "a.tif")
    assert np.abs(read_picture(tmp_path / "a.tif").astype(int) - PHOTO).mean() < 1


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("metadata", [{}, None])
def test_planes_that_tifffile_tagged_as_colour_ask_for_axes(tmp_path, count, metadata):
    stack, source = micrograph((count, 32, 48)), tmp_path / "a.tif"
    tifffile.imwrite(source, stack, photometric="rgb", planarconfig="separate", metadata=metadata)
    with pytest.raises(ValueError, match="--axes"):
        copied(source)
    (output,) = enhance_file(source, tmp_path / "b.tif", axes="CYX")
    assert np.array_equal(tifffile.imread(output), enhance(stack, channel_axis=0))


@pytest.mark.parametrize(("mode", "axes"), [("composite", "CYX"), ("color", "YXS")])
def test_imagej_says_whether_three_interleaved_bytes_are_stains(tmp_path, mode, axes):
    description = f"ImageJ=1.54f\nchannels=3\nmode={mode}\n"
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, description=description, metadata=None)
    with tifffile.TiffFile(copied(tmp_path / "a.tif")) as result:
        assert (result.is_imagej, result.series[0].axes) == (True, axes)


def test_an_extra_sample_that_is_not_alpha_is_a_channel(tmp_path):
    bands = np.dstack([dark_photo(32, 48), GREY])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    with tifffile.TiffFile(enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")[0]) as result:
        assert result.pages[0].extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,)
        assert result.asarray()[..., 3].max() > 2 * int(GREY.max())


def test_opaque_alpha_is_no_obstacle_to_jpeg(tmp_path):
    Image.fromarray(PHOTO).convert("RGBA").save(tmp_path / "a.png")
    result = imagecodecs.imread(copied(tmp_path / "a.png", "b.jpg"))
    assert np.abs(result.astype(int) - PHOTO).mean() < 2


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", "-9999"), ("f4", "-3.4028235e+38"), ("i2", "-9999")]
)
def test_no_data_sets_no_range_and_comes_back(tmp_path, dtype, fill):
    image = micrograph().astype(dtype)
    plain = enhance(image, dtype="float32")
    image[:10, :30] = float(fill)
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, fill, True)])
    (output,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", dtype="float32")
    with tifffile.TiffFile(output) as file:
        result, stated = file.asarray(), np.float32(file.pages[0].tags[42113].value)
    holes = np.isnan(result) if np.isnan(stated) else result == stated
    assert np.array_equal(holes, image < 0)
    assert np.abs(result - plain)[40:].mean() < 0.03


@pytest.mark.filterwarnings("ignore:.*the recipe clips")
def test_dark_data_does_not_turn_into_no_data(tmp_path):
    image = micrograph()
    image[:10, :30] = 0
    tifffile.imwrite(tmp_path / "a.tif", image, extratags=[(42113, "s", 0, "0", True)])
    (output,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", in_range=(110, 160))
    assert np.array_equal(tifffile.imread(output) == 0, image == 0)


def test_pages_of_half_the_size_are_images_unless_marked_as_levels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for image in (micrograph((64, 64)), micrograph((32, 32), seed=1)):
            writer.write(image, metadata=None)
    result = tifffile.imread(copied(tmp_path / "a.tif"), key=1)
    assert np.array_equal(result, micrograph((32, 32), seed=1))


def test_a_line_scan_says_so(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", micrograph(), metadata={"axes": "TX"})
    with pytest.raises(ValueError, match="axes TX and so no image with Y and X"):
        copied(tmp_path / "a.tif")
    assert np.array_equal(tifffile.imread(copied(tmp_path / "a.tif", axes="YX")), micrograph())


def test_a_palette_of_one_bit_is_read_as_its_two_colours(tmp_path):
    indices, colours = np.median(GREY) < GREY, np.array([[200, 10, 10], [10, 10, 200]], np.uint8)
    colour_map = (colours.T.ravel().astype(int) * 257).tolist()
    Image.fromarray(indices).save(tmp_path / "b.tif", tiffinfo={320: colour_map})
    with tifffile.TiffFile(tmp_path / "b.tif", mode="r+") as file:
        file.pages[0].tags["PhotometricInterpretation"].overwrite(3)
    assert np.array_equal(read_picture(tmp_path / "b.tif"), colours[indices.astype(int)])


def test_a_compression_that_cannot_be_read_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(32809)
    with pytest.raises(ValueError, match="its compression, THUNDERSCAN, cannot be read"):
        read_picture(tmp_path / "a.tif")
