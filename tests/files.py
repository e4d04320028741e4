"""Files that several test modules share, made without the package's own writers."""

import struct
import sys

import h5py
import imagecodecs
import numpy as np
import ome_types
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from scenes import NEUTRAL

from lowlight_ext import enhance_file

HAS_CZI = sys.version_info < (3, 14)


def need_czi():
    if not HAS_CZI:
        pytest.skip("pylibCZIrw has no wheels for this Python")


def create_czi(path, **options):
    need_czi()
    from pylibCZIrw import czi

    return czi.create_czi(path, **options)


def copied(source, name="out.tif", **options):
    """Pass a file through with settings that change no pixel."""
    return enhance_file(source, source.with_name(name), **NEUTRAL | options)[0]


def valid_ome(path):
    xml = tifffile.tiffcomment(path)
    ome_types.validate_xml(xml)
    return ome_types.from_xml(xml)


def every_series(path):
    with tifffile.TiffFile(path) as file:
        return [series.asarray() for series in file.series]


def write_packed_tiff(path, pixels, bits, order="<"):
    """Write samples of any depth in one strip. Only whole bytes follow the byte order."""
    height, width, samples = np.atleast_3d(pixels).shape
    digits = pixels.reshape(height, -1, 1) >> np.arange(bits)[::-1] & 1
    if bits == 24 and order == "<":
        digits = digits.reshape(height, -1, 3, 8)[:, :, ::-1]
    strip = np.packbits(digits.reshape(height, -1), axis=1).tobytes()
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: 2 if samples == 3 else 1}
    tags |= {273: 8, 277: samples, 278: height, 279: len(strip)}
    entries = [struct.pack(f"{order}HHIHH", code, 3, 1, value, 0) for code, value in tags.items()]
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    path.write_bytes(
        head + strip + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    )


def write_czi(path, stack):
    """Write Z×C×Y×X as two scenes, each a mosaic of a left and a right tile."""
    half = stack.shape[3] // 2
    with create_czi(str(path), compression_options="zstd0:") as file:
        for scene, z, c, left in np.ndindex(2, *stack.shape[:2], 2):
            tile = stack[z, c, :, left * half : (left + 1) * half] + scene
            place = (scene * 5000 + left * half, -300)
            file.write(np.ascontiguousarray(tile), place, {"Z": z, "C": c}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=2.5e-7, scale_y=2.5e-7)


def write_deltavision(path, stack, order="<"):
    """Write T×Z×C×Y×X, 2.5 s apart."""
    times, depth, channels, height, width = stack.shape
    sections, header = times * depth * channels, bytearray(1024)
    struct.pack_into(f"{order}4i", header, 0, width, height, sections, 6)
    struct.pack_into(f"{order}3f", header, 40, 0.125, 0.125, 0.5)
    struct.pack_into(f"{order}iH", header, 92, sections * 160, 0xC0A0)
    struct.pack_into(f"{order}2h", header, 128, 8, 32)
    struct.pack_into(f"{order}2h", header, 180, times, 1)
    struct.pack_into(f"{order}3h", header, 196, channels, 435, 525)
    frames = np.zeros((sections, 40), f"{order}f4")
    frames[:, 9] = np.arange(sections) // (depth * channels) * 2.5
    path.write_bytes(header + frames.tobytes() + stack.astype(f"{order}u2").tobytes())


def write_imaris(path, stack):
    """Write C×Z×Y×X, padded to whole chunks as Imaris does."""

    def describe(group, **attributes):
        for name, value in attributes.items():
            group.attrs[name] = np.frombuffer(str(value).encode(), "S1")

    depth, height, width = stack.shape[1:]
    with h5py.File(path, "w") as file:
        describe(file, ImarisDataSet="ImarisDataSet")
        for number, (volume, name) in enumerate(zip(stack, ("DAPI", "GFP"), strict=True)):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint 0/Channel {number}")
            padded = np.pad(volume, [(0, -size % 16) for size in volume.shape])
            group.create_dataset("Data", data=padded, chunks=(16, 16, 16), compression="gzip")
            describe(group, ImageSizeX=width, ImageSizeY=height, ImageSizeZ=depth)
            colour = f"0.000 {number:.3f} {1 - number:.3f}"
            describe(file.create_group(f"DataSetInfo/Channel {number}"), Name=name, Color=colour)
        extent = {"ExtMax0": 10 + width / 4, "ExtMax1": height / 4, "ExtMax2": depth * 2}
        describe(file.create_group("DataSetInfo/Image"), ExtMin0=10, ExtMin1=0, ExtMin2=0, **extent)


def write_stk(path, stack, milliseconds=None):
    """MetaMorph lists only the first plane, and the others' number and distance in a tag."""
    planes = np.array([[3, 2, 2450000, 100, 2450000, 100]] * len(stack), "<u4")
    if milliseconds is not None:
        planes[:, 0], planes[:, 3] = 0, milliseconds
    private = [(33628, 5, 1, (3, 2), True), (33629, 5, len(stack) * 3, planes.tobytes(), True)]
    tifffile.imwrite(path, stack[0], extratags=private, metadata=None)
    with tifffile.TiffFile(path) as file:
        count_at = file.pages[0].tags[33629].offset + 4
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, count_at, len(stack))
    path.write_bytes(content + stack[1:].tobytes())


def write_fits(path, stack):
    """Write unsigned pixels, which FITS stores with an offset, both plain and compressed."""
    parts = [fits.PrimaryHDU(stack[0]), fits.CompImageHDU(stack[1], name="PACKED")]
    parts[0].header["OBJECT"] = "M51 <core>"
    fits.HDUList(parts).writeto(path)


def write_picture(path, pixels):
    if path.suffix == ".jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="jp2"))
    elif path.suffix == ".heic":
        import pillow_heif

        pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=95)
    else:
        Image.fromarray(pixels).save(path)


def write_lif(path, images):
    """Write a project. Each image is a name, pixels, and their axes, of which S is blue first."""
    elements, blocks = [], b""
    for number, (name, pixels, axes) in enumerate(images):
        sizes = dict(zip(axes, zip(pixels.shape, pixels.strides, strict=True), strict=True))
        count, stride = sizes.get("C") or sizes.get("S") or (1, 0)
        channels = [
            f'<ChannelDescription DataType="0" ChannelTag="{3 - c if "S" in axes else 0}" Unit="" '
            f'Resolution="{8 * pixels.itemsize}" NameOfMeasuredQuantity="" Min="0" Max="1" '
            f'BitInc="0" LUTName="{["Blue", "Green", "Red"][c]}" IsLUTInverted="0" '
            f'BytesInc="{c * stride}"/>'
            for c in range(count)
        ]
        dimensions = [
            f'<DimensionDescription DimID="{" XYZT     M".index(axis)}" NumberOfElements="{size}" '
            f'Origin="0" Length="{(size - 1) * 5e-7}" Unit="m" BytesInc="{step}" BitInc="0"/>'
            for axis, (size, step) in sizes.items()
            if axis not in "CS"
        ]
        elements.append(
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{"".join(channels)}'
            f"</Channels><Dimensions>{''.join(dimensions)}</Dimensions></ImageDescription></Image>"
            f'</Data><Memory Size="{pixels.nbytes}" MemoryBlockID="M{number}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 18, 0x2A, pixels.nbytes, 0x2A, 2)
        blocks += f"M{number}".encode("utf-16-le") + pixels.tobytes()
    xml = '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
    xml += f"{''.join(elements)}</Children></Element></LMSDataContainerHeader>"
    head = struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 0x2A, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)


def write_legacy_nd2(path, frames, milliseconds, pixel_size):
    """Write T×Y×X as JPEG 2000 boxes with notes in XML, and a map of them at the end."""

    def xml(value, name="variant"):
        if isinstance(value, dict):
            return f"<{name}>{''.join(xml(each, key) for key, each in value.items())}</{name}>"
        kind = {int: "lx_int32", float: "double", str: "CLxStringW"}[type(value)]
        return f'<{name} runtype="{kind}" value="{value}"/>'

    count, height, width = frames.shape
    size = struct.pack(">I4siihBBxx", 22, b"ihdr", height, width, 1, 15, 7)
    period = {"uiCount": count, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 0.0}
    loop = {"eType": 8, "uLoopPars": {"pPeriod": {"_00": period, "_01": period}}}
    plane = {"sOpticalConfigName": "GFP", "uiColor": 0x0080FF, "uiCompCount": 1}
    planes = {"uiCount": 1, "uiCompCount": 1, "sPlane": {"_00": plane}}
    boxes = [(b"jP  ", b"", b"\r\n\x87\n"), (b"jp2h", b"", size)]
    boxes.append((b"xml ", b"AIMD", xml({"LoopNo00": loop, "Version": "1"}).encode()))
    for frame, time in zip(frames, milliseconds, strict=True):
        notes = {"dTimeMSec": float(time), "dCalibration": pixel_size, "sPicturePlanes": planes}
        boxes += [
            (b"jp2c", b"LUNK", imagecodecs.jpeg2k_encode(frame, level=0, codecformat="j2k")),
            (b"xml ", b"VCAL", xml({"dAspect": 1.0}).encode()),
            (b"xml ", b"VIMD", xml(notes).encode()),
        ]
    content, index = b"", struct.pack(">I", len(boxes))
    for kind, role, body in boxes:
        index += struct.pack("<4s4sQ", kind, role, len(content))
        content += struct.pack(">I4s", len(body) + 8, kind) + body
    end = struct.pack("<32sQ", b"LABORATORY IMAGING ND BOX MAP 00", len(index) + 40)
    path.write_bytes(content + index + end)
