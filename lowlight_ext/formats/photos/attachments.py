"""Names what phones and cameras store beside a photo, none of which goes into its result."""

import re

from PIL import Image

from lowlight_ext.formats.photos.boxes import Items, first

GAIN_MAP, DEPTH_MAP, VIDEO, SOUND = "an HDR gain map", "a depth map", "a video", "a sound recording"
_MARKS = {
    GAIN_MAP: (b"hdrgm:Version", b"ts:21496:-1", b"hdrgainmap", b"HDRGainMapVersion"),
    DEPTH_MAP: (
        *(b"auxiliary:depth", b"auxid:2", b"aux:depth", b"apple.com/depthData"),
        *(b"GDepth:", b"dd/1.0/depthmap", b'Semantic="Depth', b"DepthMap_"),
    ),
    VIDEO: (b"MotionPhoto_Data", b"ftypmp4", b"ftypisom", b"ftypqt  "),
    SOUND: (b"GAudio:Data", b"SoundShot_"),
}
_PICTURES_IN_XMP = b"GImage:Data"
_MOST_METADATA = 2**16


def of_jpeg(content: bytes, picture: Image.Image) -> tuple[str, ...]:
    named = _named(content)
    further = int(_PICTURES_IN_XMP in content)
    index = getattr(picture, "mpinfo", {})  # Pillow lists the images of all but Ultra HDR.
    for entry in index.get(0xB002, ())[1:]:
        start = picture.info.get("mpoffset", 0) or content.find(b"MPF\0") + 4
        own = content[start + entry["DataOffset"] :][: min(entry["Size"], _MOST_METADATA)]
        is_preview = re.match("Large Thumbnail", entry["Attribute"]["MPType"])
        further += bool(own) and not is_preview and not _named(own)
    return (*named, *_counted(further, "more image(s) beside the primary one"))


def of_items(content: bytes, items: Items) -> tuple[str, ...]:
    """Of a HEIC or an AVIF."""
    types = items.auxiliaries()
    named = {*_named(b"\0".join(types)), *(name for name in _named(content) if name == VIDEO)}
    if b"tmap" in items.kinds.values():
        named.add(GAIN_MAP)
    if first(content, b"moov"):
        named.add(VIDEO)
    return (
        *(name for name in _MARKS if name in named),
        *_counted(sum(not _named(each) for each in types), "mask(s) or other auxiliary image(s)"),
        *_counted(items.further_images(), "more image(s) beside the primary one"),
    )


def _named(content: bytes) -> list[str]:
    return [name for name, marks in _MARKS.items() if any(mark in content for mark in marks)]


def _counted(count: int, what: str) -> tuple[str, ...]:
    return (f"{count} {what}",) if count else ()
