"""With metadata=False, no output tells where it was taken."""

import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
import zarr
from astropy.io import fits
from files import copied
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from scenes import dark_photo

from lowlight_ext import enhance_file, read_record
from lowlight_ext.cli import main
from lowlight_ext.formats import dispatch

PLACE = "Timbuktu"
PHOTO = dark_photo(24, 32)
XMP = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{PLACE}</x:xmpmeta>'.encode()
IPTC = b"\x1c\x02\x5a\0\x08" + PLACE.encode()
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def located_exif(orientation=1):
    tags = Image.Exif()
    tags.update({Base.Artist: PLACE, Base.Orientation: orientation})
    tags[IFD.GPSInfo] = {GPS.GPSLatitude: (16.0, 46.0, 24.0), GPS.GPSMapDatum: PLACE}
    tags[IFD.Exif] = {Base.MakerNote: PLACE.encode()}
    return tags.tobytes()


def write_located(path):
    """Name the place in every field that the format has."""
    picture, common = Image.fromarray(PHOTO), {"exif": located_exif(), "xmp": XMP}
    if path.name == "a.jpg":
        block = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(IPTC)) + IPTC + b"\0"
        extra = struct.pack(">HH", 0xFFED, len(block) + 2) + block
        picture.save(path, comment=PLACE, extra=extra, **common)
    elif path.name == "a.png":
        info = PngImagePlugin.PngInfo()
        info.add_text("Location", PLACE)
        info.add_text("Raw profile type exif", PLACE, zip=True)
        info.add_itxt("XML:com.adobe.xmp", XMP.decode())
        picture.save(path, pnginfo=info, exif=common["exif"])
    elif path.name == "a.heic":
        pillow_heif.from_pillow(picture).save(path, **common)
    elif path.name == "a.tif":
        tags = [(code, "s", 0, PLACE) for code in (269, 285, 315, 34737, 42112)]
        tags += [(700, "B", len(XMP), XMP), (33723, 7, len(IPTC), IPTC)]
        tifffile.imwrite(path, PHOTO, description=PLACE, metadata=None, extratags=tags)
    elif path.name == "imagej.tif":
        tifffile.imwrite(path, PHOTO, imagej=True, metadata={"Info": PLACE, "site": PLACE})
    elif path.name == "a.ome.tif":
        tifffile.imwrite(path, PHOTO, metadata={"Description": PLACE})
    elif path.name == "a.fits":
        fits.writeto(path, PHOTO[..., 0], fits.Header({"SITE": PLACE}))
    elif path.name == "a.zarr":
        tifffile.imwrite(path.with_name("plain.tif"), PHOTO[..., 0])
        zarr.open_group(copied(path.with_name("plain.tif"), path.name)).attrs["site"] = PLACE
    else:
        picture.save(path, **common)


def tells_the_place(output):
    files = [output, *output.rglob("*"), *output.parent.glob(f"{output.name}.*")]
    content = b"".join(file.read_bytes() for file in files if file.is_file())
    return PLACE.encode() in content or zlib.compress(PLACE.encode()) in content


@pytest.mark.parametrize(
    "name",
    "a.jpg a.png a.webp a.avif a.heic a.tif imagej.tif a.ome.tif a.fits a.zarr".split(),  # noqa: SIM905
)
def test_no_format_keeps_the_place(tmp_path, name):
    write_located(source := tmp_path / name)
    targets = [
        f"out.{suffix}" for suffix in ("jpg", "png", "webp", "bmp", "tif", "ome.tif", "zarr")
    ]
    assert any(tells_the_place(copied(source, f"with-{target}")) for target in targets)
    for target in targets:
        output = copied(source, target, metadata=False)
        assert not tells_the_place(output), target
        assert read_record(output)["options"]["strength"] == 0


@pytest.mark.parametrize("source", ["a.png", "a.tif"])
@pytest.mark.parametrize("target", ["b.png", "b.tif", "b.webp"])
def test_the_picture_stays_upright_and_keeps_its_profile(tmp_path, source, target):
    Image.fromarray(PHOTO).save(tmp_path / source, exif=located_exif(6), icc_profile=PROFILE)
    output = copied(tmp_path / source, target, metadata=False)
    assert np.array_equal(dispatch.read_picture(output), np.rot90(PHOTO, -1))
    with Image.open(output) as result:
        assert result.info["icc_profile"] == PROFILE
        assert IFD.GPSInfo not in result.getexif()


def test_an_output_with_metadata_does_not_count_as_done(tmp_path):
    (tmp_path / "in").mkdir()
    write_located(tmp_path / "in/a.jpg")
    paths = tmp_path / "in", tmp_path / "out"
    (output,) = enhance_file(*paths)
    with pytest.raises(FileExistsError, match="not made with these options"):
        enhance_file(*paths, resume=True, metadata=False)
    main(
        ["enhance", str(paths[0]), "-o", str(paths[1]), "--resume", "--overwrite", "--no-metadata"]
    )
    assert not tells_the_place(output)
    assert enhance_file(*paths, resume=True, metadata=False) == []
