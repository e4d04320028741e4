"""What cameras, editors and map makers put beside the pixels."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from files import copied, write_picture
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base
from scenes import dark_photo, largest_difference, micrograph

from lowlight_ext import enhance_file, read_record
from lowlight_ext.formats.photos import png

PHOTO = dark_photo(24, 32)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" tiff:Orientation="6">rating 4</x:xmpmeta>'
LENS = b"50mm F1.8 x\0"


def camera_exif(order, size=0):
    """A sideways photo's Exif, whose maker's note finds the lens by an absolute offset."""

    def directory(*entries):
        rows = [
            struct.pack(f"{order}HHI{'Hxx' if kind == 3 else 'I'}", tag, kind, count, value)
            for tag, kind, count, value in entries
        ]
        return struct.pack(f"{order}H", len(rows)) + b"".join(rows) + bytes(4)

    note = directory((0x95, 2, len(LENS), 218)) + LENS
    block = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8)
    block += directory((Base.Make, 2, 6, 150), (Base.Orientation, 3, 1, 6), (IFD.Exif, 4, 1, 50))
    sizes = (Base.ExifImageWidth, 4, 1, 32), (Base.ExifImageHeight, 4, 1, 24)
    block += directory((Base.MakerNote, 7, len(note), 200), *sizes)
    block = (block.ljust(150, b"\0") + b"Maker\0").ljust(200, b"\0") + note
    return b"Exif\0\0" + block.ljust(size, b"\1")


def assert_camera_data_kept(path, order):
    with Image.open(path) as result:
        tags = result.getexif()
        details, size = tags.get_ifd(IFD.Exif), result.size
        block = path.read_bytes() if result.format == "TIFF" else result.info["exif"]
        assert b"rating 4" in result.info["xmp"]
        assert b'Orientation="6"' not in result.info["xmp"]
        assert (tags[Base.Make], tags.get(Base.Orientation, 1)) == ("Maker", 1)
    (offset,) = struct.unpack_from(f"{order}I", details[Base.MakerNote], 10)
    assert block.removeprefix(b"Exif\0\0")[offset:].startswith(LENS)
    assert (details[Base.ExifImageWidth], details[Base.ExifImageHeight]) == size == (24, 32)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_makers_note_and_xmp_survive_there_and_back(tmp_path, order, suffix):
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", exif=camera_exif(order), xmp=XMP)
    there = copied(tmp_path / "a.jpg", f"b.{suffix}")
    assert_camera_data_kept(there, order)
    assert_camera_data_kept(copied(there, "c.jpg"), order)


def test_exif_that_fills_its_segment_leaves_room_for_the_record(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", exif=camera_exif("<", 65_500), xmp=XMP)
    output = copied(tmp_path / "a.jpg", "b.jpg")
    assert_camera_data_kept(output, "<")
    assert read_record(output)["options"]["strength"] == 0


def test_png_keeps_its_colour_space_and_text(tmp_path):
    chunks = {
        b"gAMA": struct.pack(">I", 100_000),
        b"cHRM": bytes(range(32)),
        b"cICP": b"\x0c\r\0\1",
    }
    info = PngImagePlugin.PngInfo()
    for kind, content in chunks.items():
        info.add(kind, content)
    info.add_text("Author", "Zoë")
    Image.fromarray(PHOTO).save(tmp_path / "a.png", pnginfo=info)
    output = copied(copied(tmp_path / "a.png", "b.png"), "c.png")
    for kind, content in chunks.items():
        assert output.read_bytes().count(kind + content) == 1
    with Image.open(output) as result:
        assert result.text["Author"] == "Zoë"
    assert len([kind for kind, _ in png.chunks(output) if kind == b"tEXt"]) == 2


def test_a_geotiff_stays_in_its_place(tmp_path):
    keys = (1, 1, 0, 1, 1024, 0, 1, 1)
    tags = [(33550, 12, 3, (30.0, 30.0, 0.0)), (33922, 12, 6, (0, 0, 0, 4e5, 5e6, 0))]
    tags += [(34735, 3, 8, keys), (34737, 2, 0, "WGS 84|"), (42112, 2, 0, "<GDALMetadata/>")]
    tifffile.imwrite(tmp_path / "a.tif", micrograph(), extratags=tags, byteorder=">")
    (output,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")
    with tifffile.TiffFile(output) as result:
        values = [result.pages[0].tags.valueof(code) for code, *_ in tags]
    assert values == [value for *_, value in tags[:-1]] + [None]  # Its statistics no longer hold.


@pytest.mark.parametrize("suffix", [".avif", ".jp2", ".gif"])
def test_other_pictures_are_read_as_pillow_shows_them(tmp_path, suffix):
    write_picture(tmp_path / f"a{suffix}", PHOTO)
    with Image.open(tmp_path / f"a{suffix}") as source:
        expected = np.array(source.convert("RGB"))
    assert np.array_equal(imagecodecs.imread(copied(tmp_path / f"a{suffix}", "b.png")), expected)


@pytest.mark.parametrize(("name", "bits"), [("a.avif", 10), ("a.jp2", 12), ("a.jp2", 16)])
def test_deep_pictures_keep_their_depth(tmp_path, name, bits):
    deep = np.random.default_rng(0).integers(0, 2**bits, (24, 32, 3), np.uint16)
    encode = imagecodecs.avif_encode if name == "a.avif" else imagecodecs.jpeg2k_encode
    (tmp_path / name).write_bytes(encode(deep, bitspersample=bits))
    result = imagecodecs.imread(copied(tmp_path / name, "b.png"))
    assert largest_difference(result, deep * (65535 / (2**bits - 1))) < 0.51


def test_an_animation_is_refused(tmp_path):
    first, second = Image.fromarray(PHOTO), Image.fromarray(255 - PHOTO)
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="only a still GIF"):
        copied(tmp_path / "a.gif")
