"""Each reader of photos gives the pixels that its file shows."""

import gc
import io
import shutil
import struct
import zlib
from xml.etree import ElementTree as ET

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from files import copied, write_picture
from PIL import Image, ImageOps
from PIL.ExifTags import Base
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


def turned_avif(pixels, orientation):
    """libavif stores the orientation as irot and imir."""
    tags, file = Image.Exif(), io.BytesIO()
    tags.update({Base.Orientation: orientation, Base.Make: "Maker"})
    Image.fromarray(pixels).save(
        file, "AVIF", exif=tags, quality=100, subsampling="4:4:4", speed=10
    )
    return file.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_is_cropped_and_then_turned(tmp_path, orientation):
    content = turned_avif(dark_photo(24, 32), orientation)
    (tmp_path / "whole.avif").write_bytes(content)
    with Image.open(tmp_path / "whole.avif") as picture:
        whole = np.array(ImageOps.exif_transpose(picture))
        part = np.array(ImageOps.exif_transpose(picture.crop((2, 10, 22, 20))))
    assert np.array_equal(dispatch.read_picture(tmp_path / "whole.avif"), whole)

    # The crop takes the place of pixi, so the boxes round it and the pixels' offsets grow.
    aperture = struct.pack(">I4s4IiIiI", 40, b"clap", 20, 1, 10, 1, -4, 1, 3, 1)
    cropped, at = bytearray(content), content.index(b"pixi") - 4
    sizes = [content.index(name) - 4 for name in (b"meta", b"iprp", b"ipco")]
    for place in (*sizes, content.index(b"iloc") + 18, content.index(b"iloc") + 32):
        cropped[place : place + 4] = (int.from_bytes(content[place : place + 4]) + 24).to_bytes(4)
    cropped[at : at + 16] = aperture
    links = cropped.index(b"ipma") + 15
    cropped[links + 1] |= 0x80  # It is essential.
    (tmp_path / "a.avif").write_bytes(cropped)
    with Image.open(copied(tmp_path / "a.avif", "a.png")) as result:
        assert np.array_equal(result, part)
        assert (result.getexif()[Base.Make], result.getexif().get(274, 1)) == ("Maker", 1)


def test_a_real_avif_shows_its_crop(data):
    assert dispatch.read_picture(data / "awkward/avif_cropped.avif").shape == (100, 180, 3)


def test_an_avif_without_nclx_takes_its_colours_from_av1(data, tmp_path):
    content = (data / "awkward/avif_pq_rec2020.avif").read_bytes()
    (tmp_path / "a.avif").write_bytes(content.replace(b"colrnclx", b"freenclx"))
    assert b"cICP\x09\x10" in copied(tmp_path / "a.avif", "a.png").read_bytes()


def test_deep_grey_avif_is_scaled_to_white(tmp_path):
    grey = np.linspace(0, 1023, 32 * 32).reshape(32, 32).astype("uint16")
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(grey, bitspersample=10, speed=10))
    assert largest_difference(dispatch.read_picture(tmp_path / "a.avif"), grey / 1023 * 65535) < 1


def test_a_gain_map_is_named_and_no_longer_listed(data, tmp_path):
    with pytest.warns(UserWarning, match="left out of .*: an HDR gain map$"):
        (output,) = enhance_file(data / "awkward/jpeg_gain_map.jpg", tmp_path / "a.jpg")
    assert b"hdrgm" not in output.read_bytes()
    assert b"GainMap" not in output.read_bytes()


MOTION_XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:Camera="http://ns.google.com/photos/1.0/camera/"
 xmlns:Container="http://ns.google.com/photos/1.0/container/"
 xmlns:Item="http://ns.google.com/photos/1.0/container/item/"
 xmlns:GDepth="http://ns.google.com/photos/1.0/depthmap/" GDepth:Mime="image/png"
 xmp:Label="a &amp; b" Camera:MotionPhoto="1" Camera:BurstID="7">
<Container:Directory><rdf:Seq><rdf:li><Container:Item Item:Semantic="MotionPhoto"/></rdf:li>
</rdf:Seq></Container:Directory></rdf:Description></rdf:RDF></x:xmpmeta>"""


@pytest.mark.parametrize("suffix", [".jpg", ".heic"])
def test_a_motion_photos_video_is_named_and_the_rest_of_its_xmp_stays(tmp_path, suffix):
    picture, source = Image.fromarray(dark_photo(64, 64)), tmp_path / f"a{suffix}"
    (picture if suffix == ".jpg" else pillow_heif.from_pillow(picture)).save(source, xmp=MOTION_XMP)
    video = b"\0\0\0\x18ftypisom" + bytes(12)
    source.write_bytes(source.read_bytes() + b"\0\0\0\x20mpvd" * (suffix == ".heic") + video)
    with pytest.warns(UserWarning, match="left out") as caught:
        output = copied(source, "b.jpg")
    named = [str(each.message).rpartition(": ")[2] for each in caught]
    assert named == ["a depth map", "a video"][suffix == ".heic" :]
    with Image.open(output) as result:
        description = ET.fromstring(result.info["xmp"])[0][0]
    assert (sorted(description.attrib.values()), len(description)) == (["7", "a & b"], 0)


def test_the_second_of_a_stereo_pair_is_named(tmp_path):
    left, right = (Image.fromarray(dark_photo(24, 32) + shift) for shift in (0, 1))
    left.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[right])
    with pytest.warns(UserWarning, match="1 more image"):
        copied(tmp_path / "a.jpg", "b.jpg")


def claiming(content, suffix, width, height):
    """Change the size in every header that states it."""
    content = bytearray(content)

    def put(mark, offset, layout):
        struct.pack_into(layout, content, content.index(mark) + offset, width, height)

    if suffix == ".png":
        put(b"IHDR", 4, ">II")
        content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    elif suffix == ".jpg":
        width, height = height, width
        put(b"\xff\xc2" if b"\xff\xc2" in content else b"\xff\xc0", 5, ">HH")
    elif suffix == ".jp2":
        put(b"\xff\x4f\xff\x51", 8, ">II")
        width, height = height, width
        put(b"ihdr", 4, ">II")
    elif suffix == ".gif":
        put(b"GIF", 6, "<HH")
        put(b",\0\0\0\0\x40\0", 5, "<HH")
    else:
        places = {".bmp": (b"BM", 18, "<II"), ".webp": (b"\x9d\1\x2a", 3, "<HH")}
        put(*places.get(suffix, (b"ispe", 8, ">II")))
    return content


@pytest.mark.parametrize("size", [(64, 128), (128, 64), (13_000, 13_000), (16_000, 16_000)])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_header_that_claims_more_pixels_is_refused(tmp_path, suffix, size):
    write_picture(file := tmp_path / f"a{suffix}", dark_photo(64, 64) * 4)
    file.write_bytes(claiming(file.read_bytes(), suffix, *size))
    with pytest.raises(ValueError, match=rf"a\{suffix}: .*(cut short|the limit of)"):
        dispatch.read_picture(file)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_ends_early_is_told_from_one_that_ends_in_grey(tmp_path, options):
    photo, file = dark_photo(64, 64) * 4, tmp_path / "a.jpg"
    photo[32:] = 128
    Image.fromarray(photo).save(file, **options)
    assert (dispatch.read_picture(file)[-1] == 128).all()
    file.write_bytes(claiming(file.read_bytes(), ".jpg", 64, 96))
    with pytest.raises(ValueError, match="does not hold the 64×96 pixels"):
        dispatch.read_picture(file)


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_a_container_that_claims_fewer_pixels_than_are_coded_is_refused(tmp_path, suffix):
    write_picture(file := tmp_path / f"a{suffix}", dark_photo(64, 64))
    file.write_bytes(claiming(file.read_bytes(), suffix, 32, 64))
    with pytest.raises(ValueError, match="the 32×64 pixels that its header states"):
        dispatch.read_picture(file)
