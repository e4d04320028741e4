"""Reads OME-XML, the metadata of an OME-TIFF."""

import json
import math
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree as ET
from xml.etree.ElementTree import Element

import tifffile

from lowlight_ext.formats import units
from lowlight_ext.formats.document import RECORD_KEY, Colour, Document, Series, Step
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.scenes import timed

STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
_SMALLEST_PAGE_BYTES = 100  # Of its tags alone.
_PAGES_IF_MISSING = 10_000


def describe(xml: str, series: list[Series]) -> Document:
    root = ET.fromstring(xml)
    images = [image for image in root.iterfind("{*}Image") if image.findall(".//{*}TiffData")]
    if len(images) != len(series):
        raise ContentError(f"it describes {len(images)} images, but holds {len(series)}")
    notes = {
        note.get("ID"): note.findtext("{*}Value", "")
        for note in root.iterfind(f".//{{*}}CommentAnnotation[@Namespace='{RECORD_KEY}']")
    }
    described = []
    for image, each in zip(images, series, strict=True):
        references = [ref.get("ID") for ref in image.iterfind("{*}AnnotationRef")]
        records = [json.loads(notes[key]) for key in references if key in notes]
        described.append(replace(_described(image, each), record=records[-1] if records else None))
    return Document("ome-tiff", described, xml)


def check_sizes(xml: str, file: tifffile.TiffFile) -> None:
    """tifffile makes room for all that the XML claims, and ignores XML that does not fit."""
    root, folder = ET.fromstring(xml), Path(file.filehandle.dirname)
    for pixels in root.iterfind("{*}Image/{*}Pixels[{*}TiffData]"):
        sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in "TZCYX"}
        parts = pixels.findall("{*}TiffData")
        homes = [_other_file(part, root, file.filename) for part in parts]
        own = [int(part.get("IFD", 0)) for part, home in zip(parts, homes, strict=True) if not home]
        others = [folder / home for home in set(homes) if home]
        # A file that is missing is reported later, with the number of its planes.
        room = len(file.pages) + sum(
            other.stat().st_size // _SMALLEST_PAGE_BYTES if other.is_file() else _PAGES_IF_MISSING
            for other in others
        )
        counts = [int(part.get("PlaneCount", part.get("NumPlanes", 0))) for part in parts]
        page = file.pages.get(own[0] if own and own[0] < len(file.pages) else 0).aspage()
        planes = sizes["T"] * sizes["Z"] * sizes["C"]
        if (
            max(math.prod(sizes.values()) // page.size, *counts) > room * page.samplesperpixel
            or (own and (sizes["Y"], sizes["X"]) != (page.imagelength, page.imagewidth))
            or max(counts) > planes
            or all(any(int(p.get(f"First{a}", 0)) >= sizes[a] for a in "TZC") for p in parts)
        ):
            stated = ", ".join(f"{axis}={size}" for axis, size in sizes.items())
            raise ContentError(
                f"it is cut short or damaged: its OME-XML ({stated}) does not fit its pages"
            )


def _other_file(part: Element, root: Element, own_name: str) -> str | None:
    """Return the name of the file in which some planes lie, unless it is this one."""
    link = part.find("{*}UUID")
    if link is None or link.text == root.get("UUID"):
        return None
    name = link.get("FileName", "")
    return None if name.lower() == own_name.lower() else name or None


def describe_if_fitting(xml: str, series: list[Series]) -> Document | None:
    """Micro-Manager's XML is cut or out of date when a run was stopped. Its index is not."""
    try:
        return describe(xml, series)
    except (ValueError, ET.ParseError):
        return None


def metadata_file(xml: str, member: Path) -> Path | None:
    """Return the file beside a member of a set that describes the set, if this one does not."""
    try:
        reference = ET.fromstring(xml).find("{*}BinaryOnly")
    except ET.ParseError as error:
        raise ContentError("its OME-XML is damaged") from error
    if reference is None:
        return None
    return member.parent / PureWindowsPath(reference.get("MetadataFile", "")).name


def under_any_name(xml: str) -> str | None:
    """Return XML by which a single file finds its own planes though it has been renamed."""
    root = ET.fromstring(xml)
    files = {element.text or "" for element in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(files) != 1 or root.get("UUID"):
        return None
    root.set("UUID", files.pop())
    return ET.tostring(root, "unicode")


def _described(image: Element, series: Series) -> Series:
    pixels = image.findall("{*}Pixels")[0]
    steps = {
        axis: Step(
            float(size), units.symbol(pixels.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        )
        for axis, key in STEPS.items()
        if (size := pixels.get(key))
    }
    channels = pixels.findall("{*}Channel")
    names = tuple(channel.get("Name", "") for channel in channels)
    colours = tuple(_colour(channel.get("Color")) for channel in channels)
    planes = pixels.findall("{*}Plane") or [Element("Plane")]
    origin = {
        axis: float(position)
        for axis, step in steps.items()
        if (position := planes[0].get(f"Position{axis}"))
        and units.symbol(planes[0].get(f"Position{axis}Unit")) == step.unit
    }
    series = timed(series, _seconds(planes))
    if "T" in series.steps and not steps.get("T", Step(0)).size:
        steps["T"] = series.steps["T"]
    return replace(
        series,
        name=image.get("Name"),
        description=image.findtext("{*}Description") or None,
        steps=steps,
        origin=origin,
        channel_names=names if any(names) else (),
        channel_colours=colours if any(colours) else series.channel_colours,
    )


def _seconds(planes: list[Element]) -> list[float]:
    """Return when the first plane of each time point was taken."""
    found = {
        int(plane.get("TheT", 0)): float(stamp) * units.TIMES[unit][1]
        for plane in planes
        if plane.get("TheZ", "0") == plane.get("TheC", "0") == "0"
        and (stamp := plane.get("DeltaT"))
        and (unit := units.symbol(plane.get("DeltaTUnit", "s"))) in units.TIMES
    }
    return [found[time] for time in sorted(found)]


def _colour(text: str | None) -> Colour | None:
    """OME packs red, green, blue and alpha into a signed integer."""
    if not text:
        return None
    code = int(text)
    return code >> 24 & 255, code >> 16 & 255, code >> 8 & 255
