"""OME-XML: the metadata of an OME-TIFF. An XML library does all the quoting."""

import json
import math
import re
import uuid
from dataclasses import replace
from typing import NamedTuple
from xml.etree import ElementTree as ET
from xml.etree.ElementTree import Element

from lowlight_ext.io import units
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Record, Series, Step

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
_TYPES = {"float32": "float", "float64": "double"}
DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", *_TYPES)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Native(NamedTuple):
    xml: str
    axes: list[str]


def describe(xml: str, series: list[Series]) -> Document:
    root = ET.fromstring(xml)
    images = root.findall("{*}Image")
    if len(images) != len(series):
        raise ValueError(f"it describes {len(images)} images, but holds {len(series)}")
    notes = {
        note.get("ID"): note.findtext("{*}Value", "")
        for note in root.iterfind(f".//{{*}}CommentAnnotation[@Namespace='{RECORD_KEY}']")
    }
    described = []
    for image, each in zip(images, series, strict=True):
        pixels = image.findall("{*}Pixels")[0]
        steps = {
            axis: Step(
                float(size), units.symbol(pixels.get(f"{key}Unit", "s" if axis == "T" else "µm"))
            )
            for axis, key in _STEPS.items()
            if (size := pixels.get(key))
        }
        names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
        planes = pixels.findall("{*}Plane") or [Element("Plane")]
        origin = {
            axis: float(position)
            for axis, step in steps.items()
            if (position := planes[0].get(f"Position{axis}"))
            and units.symbol(planes[0].get(f"Position{axis}Unit")) == step.unit
        }
        references = [ref.get("ID") for ref in image.iterfind("{*}AnnotationRef")]
        records = [json.loads(notes[key]) for key in references if key in notes]
        described.append(
            replace(
                each,
                name=image.get("Name"),
                steps=steps,
                origin=origin,
                channel_names=names if any(names) else (),
                record=records[-1] if records else None,
            )
        )
    return Document("ome-tiff", described, Native(xml, [each.axes for each in series]))


def compose(
    document: Document, outputs: list[Output], stored_axes: list[str], records: list[Record]
) -> bytes:
    """Describe series whose pages follow each other, in the source's own XML if that fits."""
    native = document.native if document.kind == "ome-tiff" else None
    if native and native.axes == stored_axes:
        root = ET.fromstring(native.xml)
        namespace = root.tag[1:].partition("}")[0]
        for element in root.iter():
            element.tag = element.tag.removeprefix(f"{{{namespace}}}")
    else:
        root, namespace = Element("OME"), _NAMESPACE
        root.extend(_image(index, output.series) for index, output in enumerate(outputs))
    root.attrib |= {"xmlns": namespace, "UUID": f"urn:uuid:{uuid.uuid4()}"}
    annotations = root.find("StructuredAnnotations")
    if annotations is None:
        annotations = Element("StructuredAnnotations")
        root.insert(len(root) - len(root.findall("ROI")), annotations)

    page = 0
    for image, output, axes, record in zip(
        root.iterfind("Image"), outputs, stored_axes, records, strict=True
    ):
        page += _point_at_pages(image.findall("Pixels")[0], output, axes, page)
        if not record:
            continue
        identifier = f"Annotation:{uuid.uuid4()}"
        note = ET.SubElement(annotations, "CommentAnnotation", ID=identifier, Namespace=RECORD_KEY)
        ET.SubElement(note, "Value").text = json.dumps(record)
        ET.SubElement(image, "AnnotationRef", ID=identifier)
    text = _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", ET.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>{text}'.encode()


def _image(index: int, series: Series) -> Element:
    image = Element("Image", ID=f"Image:{index}", Name=series.name or f"Image{index}")
    pixels = ET.SubElement(image, "Pixels", ID=f"Pixels:{index}")
    samples = series.size("S")
    pixels.attrib |= {f"Size{axis}": str(series.size(axis)) for axis in "XYZT"}
    pixels.attrib |= {"SizeC": str(series.size("C") * samples)}
    first_plane = {"TheZ": "0", "TheC": "0", "TheT": "0"}
    position = {}
    for axis, key in _STEPS.items():
        if (step := series.steps.get(axis)) and 0 < abs(step.size) < math.inf:
            unit = step.unit or ("s" if axis == "T" else "pixel")
            pixels.attrib |= {key: repr(abs(float(step.size))), f"{key}Unit": unit}
            if axis != "T" and series.origin.get(axis):
                position[f"Position{axis}"] = repr(float(series.origin[axis]))
                position[f"Position{axis}Unit"] = unit
    for number in range(series.size("C")):
        channel = ET.SubElement(pixels, "Channel", ID=f"Channel:{index}:{number}")
        channel.set("SamplesPerPixel", str(samples))
        if number < len(series.channel_names):
            channel.set("Name", series.channel_names[number])
    if position:
        ET.SubElement(pixels, "Plane", first_plane | position)
    return image


def _point_at_pages(pixels: Element, output: Output, axes: str, first_page: int) -> int:
    """Say how the pixels are stored now, and return how many pages they take."""
    planar = [letter for letter in reversed(axes) if letter in "TZC"]
    pages = math.prod(map(output.series.size, planar))
    pixels.attrib |= {
        "DimensionOrder": "".join(dict.fromkeys(["X", "Y", *planar, *"CZT"])),
        "Type": _TYPES.get(output.dtype.name, output.dtype.name),
        "BigEndian": "false",
        "Interleaved": str("S" in axes).lower(),
    }
    pixels.attrib.pop("SignificantBits", None)
    for element in list(pixels):
        if element.tag in ("TiffData", "BinData", "MetadataOnly"):
            pixels.remove(element)
    data = Element("TiffData", IFD=str(first_page), PlaneCount=str(pages))
    pixels.insert(len(pixels.findall("Channel")), data)
    return pages
