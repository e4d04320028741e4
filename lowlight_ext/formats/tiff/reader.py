"""Reads TIFF, with the metadata of ImageJ, OME and microscope makers, as what it shows."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from lowlight_ext.formats.document import RECORD_KEY, Document, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import interpret
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.tiff import imagej, makers, micro_manager, ome_reader, structure, tags
from lowlight_ext.formats.tiff.pixels import Decoder

_NOT_THE_SPECIMEN = ("Thumbnail", "Label", "Macro", "Map", "Overview")
# tifffile's phases, regions, mosaics and angles count images that are not neighbours.
_LETTERS = {letter: letter for letter in "TZCYXS"} | dict.fromkeys("PRMA", "P")
_SLIDES = ("svs", "scn", "qpi", "ndpi", "bif", "philips", "avs")


class Native(NamedTuple):
    """What a plain TIFF keeps of a series."""

    description: dict[str, Any]
    tags: list[tags.Tag]


def read(path: Path, resources: ExitStack) -> Document:
    file, xml = _opened(path, resources)
    micro_manager.check_index(file)
    if xml and not file.is_mmstack and not file.is_shaped:
        ome_reader.check_sizes(xml, file)
    found = _specimens(file)
    tags.refuse_raw([each.keyframe for each in file.series])
    kind, decoder = found[0].kind, Decoder()
    if file.is_imagej and kind in ("imagej", "generic", "uniform"):
        imagej.check_planes(file, found[0])
    for level in (level for each in found for level in each.levels):
        structure.check_series(level, gaps_allowed=kind in micro_manager.KINDS)
    is_data = file.is_imagej or file.is_ome or kind in makers.KINDS
    series = [_series(decoder, each, is_data=is_data) for each in found]
    members = _members(file, found)
    if kind in makers.KINDS:
        series = makers.describe(file, found[0], series[0])
        if xml and (described := ome_reader.describe_if_fitting(xml, series)):
            return replace(described, members=members)
        return Document("instrument", series, members=members)
    if kind == "ome":
        described = ome_reader.describe(xml, series)
        series = [part for each in described.series for part in _within_five_axes(each)]
        return replace(described, series=series, members=members)
    if kind == "imagej":
        return imagej.describe(file, series[0])
    if file.is_metaseries:
        series = [makers.with_metaseries(file, each) for each in series]
    return _plain(file, found, [makers.with_scan_scale(file, each) for each in series])


def _opened(path: Path, resources: ExitStack) -> tuple[tifffile.TiffFile, str]:
    """Return the file through which all the planes are found, and its OME-XML."""

    def checked(path: Path, xml: str | None = None) -> tifffile.TiffFile:
        file = resources.enter_context(tifffile.TiffFile(path, omexml=xml))
        structure.check_pages(file)
        structure.check_description(file)
        return file

    file = checked(path)
    xml = file.ome_metadata or ""
    if not xml or file.is_mmstack or file.is_shaped:
        return file, xml
    if (main := ome_reader.metadata_file(xml, path)) is None:
        mended = ome_reader.under_any_name(xml)
        return checked(path, mended) if mended else file, xml
    if not main.is_file():
        return file, ""  # On its own, a member of a set is a plain TIFF.
    file = checked(path, main.read_text("utf-8")) if main.suffix == ".ome" else checked(main)
    return file, file.ome_metadata or ""


def _specimens(file: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    """Return the series without thumbnails, masks and the labels of slides."""
    found = []
    for each in file.series:
        found.append(each)
        # tifffile takes any page of a half, third or quarter of the size for a coarser level.
        if each.kind == "generic" and not all(map(_is_level, each.levels[1:])):
            if "ExifTag" not in each.keyframe.tags:
                found += each.levels[1:]
            del each.levels[1:]
    if not found:
        raise ContentError("it holds no image")
    return [each for each in found if not _is_accessory(each)] or found


def _within_five_axes(series: Series) -> list[Series]:
    """OME can fold further axes into its own. Where no letter is left for them, they are series."""
    if len(set(series.axes) & set("TZ")) + sum(map(series.axes.count, "PQ")) <= 2:
        return [series]
    return split(replace(series, axes=series.axes.replace("Q", "P")))


def _is_level(stored: tifffile.TiffPageSeries) -> bool:
    page = stored.keyframe
    return page.is_reduced or page.is_tiled or page.is_subifd


def _is_accessory(stored: tifffile.TiffPageSeries) -> bool:
    page = stored.keyframe
    if stored.kind in _SLIDES:
        return stored.name in _NOT_THE_SPECIMEN
    in_camera_file = page.index == 1 and "ExifTag" in page.parent.pages.first.tags
    is_thumbnail = in_camera_file and page.size * 16 <= page.parent.pages.first.size
    return stored.kind != "ome" and (page.is_reduced or page.is_mask or is_thumbnail)


def _series(decoder: Decoder, stored: tifffile.TiffPageSeries, *, is_data: bool) -> Series:
    page = stored.keyframe
    axes = "".join(_LETTERS.get(letter, "Q") for letter in stored.axes)
    if _may_be_planes(stored):
        axes = axes.replace("S", "Q")
    elif stored.kind == "imagej" and imagej.is_composite(page):
        axes = axes.replace("S", "C")
    pixels, chunks = decoder.pixels(stored)
    levels = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in stored.levels]
    block = tags.exif_of(page)
    series = Series(
        pixels,
        axes,
        steps=tags.steps(page),
        coarser=tuple(sorted(levels[1:], reverse=True)),
        profile=tags.profile_of(page, block),
        exif=block,
        xmp=tags.xmp_of(page),
        orientation=int(page.tags.valueof(tags.ORIENTATION, 1)),
        chunks=chunks,
    )
    structure.check_compression(stored)
    return interpret(series, tags.encoding(page, has_samples="S" in axes, is_data=is_data))


def _may_be_planes(stored: tifffile.TiffPageSeries) -> bool:
    """Unless told otherwise, tifffile tags any stack of three or four planes as planar RGB(A)."""
    page = stored.keyframe
    if page.photometric != tifffile.PHOTOMETRIC.RGB or not stored.axes.endswith("SYX"):
        return False
    if stored.kind == "shaped":
        return '"axes"' not in page.description and page.iccprofile is None
    unnamed = stored.kind in ("generic", "uniform") and page.software == "tifffile.py"
    return unnamed and stored.dtype != "uint8" and page.iccprofile is None


def _members(file: tifffile.TiffFile, found: list[tifffile.TiffPageSeries]) -> tuple[Path, ...]:
    files = {each.keyframe.parent for each in found} | {file}
    files |= {page.parent for each in found if each.is_multifile for page in each if page}
    paths = sorted({Path(each.filehandle.path) for each in files})
    return tuple(paths) if len(paths) > 1 else ()


def _plain(
    file: tifffile.TiffFile, found: list[tifffile.TiffPageSeries], series: list[Series]
) -> Document:
    shaped = dict(zip(file.series, file.shaped_metadata or (), strict=False))
    natives = []
    for index, stored in enumerate(found):
        page = stored.keyframe
        description = shaped.get(stored) or {"description": page.description}
        natives.append(Native(description, tags.kept(page)))
        series[index] = replace(series[index], record=description.get(RECORD_KEY))
    # A slide's viewers find its pyramid and pixel size in OME-TIFF, whoever made the scanner.
    is_slide = found[0].kind in _SLIDES
    series = [makers.with_slide_scale(file, each) for each in series] if is_slide else series
    return Document("instrument" if is_slide else "tiff", series, natives)
