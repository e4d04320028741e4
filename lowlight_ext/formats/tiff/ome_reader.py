"""Reads OME-XML, the metadata of an OME-TIFF."""

import json
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree as ET
from xml.etree.ElementTree import Element

from lowlight_ext.formats import units
from lowlight_ext.formats.document import RECORD_KEY, Colour, Document, Series, Step
from lowlight_ext.formats.errors import ContentError

STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}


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
    return replace(
        series,
        name=image.get("Name"),
        description=image.findtext("{*}Description") or None,
        steps=steps,
        origin=origin,
        channel_names=names if any(names) else (),
        channel_colours=colours if any(colours) else series.channel_colours,
    )


def _colour(text: str | None) -> Colour | None:
    """OME packs red, green, blue and alpha into a signed integer."""
    if not text:
        return None
    code = int(text)
    return code >> 24 & 255, code >> 16 & 255, code >> 8 & 255
