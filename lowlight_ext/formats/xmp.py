"""What XMP says of a photo, and what of it no longer holds for a result."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

# These describe gain maps, depth maps, sound and video, which lie elsewhere in the input's file.
_OF_ATTACHMENTS = re.compile(
    r"http://ns\.(adobe\.com/(hdr-gain-map|xmp/note)|apple\.com/(HDRGainMap|depthData)"
    r"|google\.com/photos/(1\.0/(container|depthmap|image|audio)|dd))/"
)
_CAMERA = "http://ns.google.com/photos/1.0/camera/"
_OF_VIDEO = ("MotionPhoto", "MicroVideo")


def is_panorama(packet: bytes | None) -> bool:
    """Return whether Google's Photo Sphere properties say that it goes all the way round."""

    def stated(name: bytes) -> bytes | None:
        found = re.search(rb"GPano:" + name + rb"(?:=[\"']|>)\s*(\w+)", packet or b"")
        return found[1] if found else None

    whole, own = stated(b"FullPanoWidthPixels"), stated(b"CroppedAreaImageWidthPixels")
    is_round = stated(b"ProjectionType") in (b"equirectangular", b"cylindrical")
    return is_round and (whole == own or None in (whole, own))


def settled(packet: bytes | str | None) -> bytes | None:
    """Also reset the orientation, by which a viewer would turn the picture once more."""
    packet = packet.encode() if isinstance(packet, str) else packet or b""
    text = packet.decode("latin-1")
    if _OF_ATTACHMENTS.search(text) or any(word in text for word in _OF_VIDEO):
        try:
            document = minidom.parseString(packet.strip(b"\0 \r\n"))
        except ExpatError:
            return None  # No viewer could read it either.
        for element in document.getElementsByTagName("*"):
            _prune(element)
        packet = "".join(node.toxml() for node in document.childNodes).encode()
    return re.sub(rb"(tiff:Orientation(?:=[\"']|>))\d", rb"\g<1>1", packet) or None


def _prune(element: minidom.Element) -> None:
    if _is_stale(element) and element.parentNode:
        element.parentNode.removeChild(element)
    for attribute in list(element.attributes.values()):
        declares = attribute.prefix == "xmlns" and _OF_ATTACHMENTS.match(attribute.value)
        if declares or _is_stale(attribute):
            element.removeAttribute(attribute.name)


def _is_stale(node: minidom.Element | minidom.Attr) -> bool:
    namespace, name = node.namespaceURI or "", node.localName or ""
    of_video = namespace == _CAMERA and name.startswith(_OF_VIDEO)
    return of_video or bool(_OF_ATTACHMENTS.match(namespace))
