"""Writes OME-XML. An XML library does all the quoting."""

import json
import math
import re
import uuid
import warnings
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET
from xml.etree.ElementTree import Element

import numpy as np

from lowlight_ext.formats import units
from lowlight_ext.formats.document import RECORD_KEY, Document, Output, Record, Series
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.tiff.ome_reader import STEPS

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_MODULO = "openmicroscopy.org/omero/dimension/modulo"
_TYPES = {"float32": "float", "float64": "double"}
DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", *_TYPES)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Image(NamedTuple):
    output: Output
    axes: str
    """In the order of its pages."""
    unrelated: str
    """Those of Z and T that count unrelated images."""
    record: Record


def compose(document: Document, images: list[Image]) -> bytes:
    """Describe series whose pages follow each other, in the source's own XML if that fits."""
    outputs = [image.output for image in images]
    kept = _kept(document.native, outputs) if document.kind == "ome-tiff" else None
    root = _new([output.series for output in outputs]) if kept is None else kept
    root.set("UUID", f"urn:uuid:{uuid.uuid4()}")
    annotations = root.find("StructuredAnnotations")
    if annotations is None:
        annotations = Element("StructuredAnnotations")
        root.insert(len(root) - len(root.findall("ROI")), annotations)

    def annotate(element: Element, kind: str, namespace: str) -> Element:
        identifier = f"Annotation:{uuid.uuid4()}"
        ET.SubElement(element, "AnnotationRef", ID=identifier)
        note = ET.SubElement(annotations, kind, ID=identifier, Namespace=namespace)
        return ET.SubElement(note, "Value")

    page = 0
    for element, image in zip(root.iterfind("Image"), images, strict=True):
        page += _point_at_pages(element.findall("Pixels")[0], image.output, image.axes, page)
        if image.unrelated and kept is None:
            annotate(element, "XMLAnnotation", _MODULO).append(_modulo(image))
        if image.record:
            annotate(element, "CommentAnnotation", RECORD_KEY).text = json.dumps(image.record)
    return _serialised(root)


def beside_store(outputs: list[Output]) -> bytes:
    """List the images of an OME-Zarr store, which holds their pixels."""
    root = _new([output.series for output in outputs])
    for pixels, output in zip(root.iterfind("Image/Pixels"), outputs, strict=True):
        pixels.set("DimensionOrder", "XYZCT")
        _set_dtype(pixels, output.dtype)
        pixels.insert(len(pixels.findall("Channel")), Element("MetadataOnly"))
    return _serialised(root)


def with_dtypes(xml: bytes, dtypes: list[np.dtype[Any]]) -> bytes:
    """Correct the XML that lies beside the images of an OME-Zarr store."""
    root = _parsed(xml)
    for pixels, dtype in zip(root.iterfind("Image/Pixels"), dtypes, strict=False):
        _set_dtype(pixels, dtype)
    return _serialised(root)


def _kept(xml: str | None, outputs: list[Output]) -> Element | None:
    """Return the source's XML in today's schema, if it describes these images."""
    if xml is None:
        return None
    root = _parsed(xml)
    identifiers = (element.get("ID", ":") for element in root.iter())
    # Micro-Manager writes identifiers that no schema allows.
    if root.get("xmlns") != _NAMESPACE or not all(":" in each for each in identifiers):
        import ome_types  # Slow to import.

        try:
            with quietly():
                root = _parsed(ome_types.to_xml(ome_types.from_xml(xml.encode())))
        except Exception as error:  # Its parsers and validators raise all kinds.
            cause = str(error).partition("\n")[0]
            message = f"OME-XML that is not valid was left out but for sizes and names: {cause}"
            warnings.warn(message, stacklevel=1)
            return None
    stated = [
        {axis: p.get(f"Size{axis}") for axis in "XYZTC"} for p in root.iterfind("Image/Pixels")
    ]
    return root if stated == [_sizes(output.series) for output in outputs] else None


def _parsed(xml: str | bytes) -> Element:
    """Return a tree whose own namespace is the default, and so is not part of any tag."""
    root = ET.fromstring(xml)
    namespace = root.tag[1:].partition("}")[0] if root.tag.startswith("{") else ""
    for element in root.iter():
        element.tag = element.tag.removeprefix(f"{{{namespace}}}")
    root.set("xmlns", namespace)
    return root


def _sizes(series: Series) -> dict[str, str]:
    sizes = {axis: series.size(axis) for axis in "XYZT"}
    return {k: str(n) for k, n in (sizes | {"C": series.size("C") * series.size("S")}).items()}


def _set_dtype(pixels: Element, dtype: np.dtype[Any]) -> None:
    pixels.set("Type", _TYPES.get(dtype.name, dtype.name))
    pixels.attrib.pop("SignificantBits", None)


def _serialised(root: Element) -> bytes:
    text = _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", ET.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>{text}'.encode()


def _new(series: list[Series]) -> Element:
    root = Element("OME", xmlns=_NAMESPACE)
    root.extend(_image(index, each) for index, each in enumerate(series))
    return root


def _modulo(image: Image) -> Element:
    """This is how OME says that Z or T counts something else."""
    modulo = Element("Modulo", namespace="http://www.openmicroscopy.org/Schemas/Additions/2011-09")
    for letter in image.unrelated:
        span = {"Start": "0", "End": str(image.output.series.size(letter) - 1), "Step": "1"}
        ET.SubElement(
            modulo, f"ModuloAlong{letter}", span, Type="tile", TypeDescription="unrelated images"
        )
    return modulo


def _image(index: int, series: Series) -> Element:
    image = Element("Image", ID=f"Image:{index}", Name=series.name or f"Image{index}")
    if series.description:
        ET.SubElement(image, "Description").text = series.description
    pixels = ET.SubElement(image, "Pixels", ID=f"Pixels:{index}")
    samples = series.size("S")
    pixels.attrib |= {f"Size{axis}": size for axis, size in _sizes(series).items()}
    position = {}
    for axis, key in STEPS.items():
        if step := units.sensible(series.steps).get(axis):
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
        if number < len(series.channel_colours) and (colour := series.channel_colours[number]):
            channel.set("Color", str(int.from_bytes(bytes([*colour, 255]), signed=True)))
    times = series.times if len(series.times) == series.size("T") else ()
    planes = [{"DeltaT": repr(time), "DeltaTUnit": "s"} for time in times] or [{}] * bool(position)
    for number, plane in enumerate(planes):
        ET.SubElement(pixels, "Plane", plane | position, TheZ="0", TheC="0", TheT=str(number))
    return image


def _point_at_pages(pixels: Element, output: Output, axes: str, first_page: int) -> int:
    """Say how the pixels are stored now, and return how many pages they take."""
    planar = [letter for letter in reversed(axes) if letter in "TZC"]
    pages = math.prod(map(output.series.size, planar))
    pixels.attrib |= {
        "DimensionOrder": "".join(dict.fromkeys(["X", "Y", *planar, *"CZT"])),
        "BigEndian": "false",
        "Interleaved": str("S" in axes).lower(),
    }
    _set_dtype(pixels, output.dtype)
    for element in list(pixels):
        if element.tag in ("TiffData", "BinData", "MetadataOnly"):
            pixels.remove(element)
    data = Element("TiffData", IFD=str(first_page), PlaneCount=str(pages))
    pixels.insert(len(pixels.findall("Channel")), data)
    return pages
