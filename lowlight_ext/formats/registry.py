"""The formats: how each is recognised, and which modules read and write it."""

import importlib
import os
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from lowlight_ext.formats.document import Document, Output
from lowlight_ext.formats.errors import ContentError

_HEAD_BYTES = 4096
_GZIP = zlib.MAX_WBITS + 16  # Tells zlib to expect its header.
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")

Claim = Callable[[Path, bytes], bool]
"""Judges a path by the first bytes of its content."""


class Reader(Protocol):
    def read(self, path: Path, resources: ExitStack) -> Document:
        """Describe a file. What has to stay open for its pixels goes into `resources`."""


class Writer(Protocol):
    def check(self, target: Path, document: Document, outputs: list[Output]) -> None:
        """Refuse, before any work, what the format cannot hold."""

    def write(self, path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
        """Make at `path` what will then be moved to `target`."""


@dataclass(frozen=True)
class Format:
    """Modules are named and not imported, as their libraries are slow to load, or optional."""

    name: str
    suffixes: tuple[str, ...]
    claims: Claim
    reader_module: str
    writer_module: str | None = None
    written_as: tuple[str, ...] = (".ome.tif",)
    """For an input whose own suffix cannot be written: the first that can hold the result."""
    other_suffixes: tuple[str, ...] = ()
    """Other kinds of files have these too, so they are no reason to expect this format."""

    extra: str = "formats"
    """That of lowlight-ext which brings its library."""

    @property
    def may_be_gzipped(self) -> bool:
        return any(suffix.endswith(".gz") for suffix in self.other_suffixes)

    @property
    def reader(self) -> Reader:
        return self._imported(self.reader_module)

    @property
    def writer(self) -> Writer:
        return self._imported(self.writer_module)

    def _imported(self, module: str | None) -> Any:
        try:
            return importlib.import_module(f"{__package__}.{module}")
        except ModuleNotFoundError as error:
            if error.name == "pylibCZIrw" and sys.version_info >= (3, 14):
                raise ContentError("CZI needs Python 3.13 or older, for pylibCZIrw") from error
            raise ContentError(
                f"{self.name} needs the package {error.name}: install lowlight-ext with its extra "
                f'`{self.extra}`, as in pip install ".[{self.extra}]"'
            ) from error


def is_zarr(path: Path) -> bool:
    # Unlike `Path.is_file`, this raises nothing in a folder that is closed to us.
    return any(os.path.isfile(path / marker) for marker in _ZARR_MARKERS)  # noqa: PTH113


def is_gzipped(path: Path) -> bool:
    return _head(path).startswith(b"\x1f\x8b\x08")


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _starts(pattern: bytes) -> Claim:
    return lambda _, head: re.match(pattern, head, re.DOTALL) is not None


def _is_nd2(path: Path, head: bytes) -> bool:
    """The older kind is a JPEG 2000 container."""
    return head.startswith(b"\xda\xce\xbe\x0a") or (_is_jp2(path, head) and _named(path, ".nd2"))


def _is_mrc(path: Path, head: bytes) -> bool:
    """Files from before 2000, and from some cameras, have no mark."""
    return head[208:211] == b"MAP" or (len(head) > 1024 and _named(path, *_MRC_SUFFIXES))


def _is_imaris(path: Path, head: bytes) -> bool:
    return head.startswith(b"\x89HDF") and (b"Imaris" in head or _named(path, ".ims"))


def _named(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes


def _picture(
    name: str, suffixes: tuple[str, ...], claims: Claim, written_as: str, *, writable: bool = False
) -> Format:
    writer = "photos.writer" if writable else None
    return Format(name, suffixes, claims, "photos.reader", writer, (written_as, *_LOSSLESS))


def _video(name: str, suffixes: tuple[str, ...], start: bytes) -> Format:
    modules = "video.reader", "video.writer"
    return Format(name, suffixes, _starts(start), *modules, (suffixes[0],), extra="video")


def _is_raw(path: Path, head: bytes) -> bool:
    """Most are TIFFs, with no mark of their own."""
    if not (_is_tiff(path, head) and _named(path, *RAW_SUFFIXES)) or _has_raw_mark(path, head):
        return _has_raw_mark(path, head)
    import tifffile  # It is slow to load.

    with tifffile.TiffFile(path) as file:
        return any(name in file.pages.first.tags for name in ("Make", "DNGVersion"))


RAW_SUFFIXES = (".dng", ".nef", ".nrw", ".cr2", ".cr3", ".arw", ".orf", ".rw2", ".raf", ".pef")
_LOSSLESS = (".png", ".ome.tif")
_MRC_SUFFIXES = (".mrc", ".mrcs", ".st", ".ali", ".rec")
_is_jp2 = _starts(rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51")
_is_tiff = _starts(rb"II[*+]\0|MM\0[*+]")
_has_raw_mark = _starts(rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|....ftypcrx |\0MRM|FOVb")
_is_avif = _starts(rb"....ftyp(.{4}){0,8}avi[fs]")
_is_heif = _starts(rb"....ftyp(.{4}){0,8}(hei[cxms]|mif1)")

FORMATS = (
    _picture("PNG", (".png",), _starts(rb"\x89PNG"), ".png", writable=True),
    _picture("JPEG", (".jpg", ".jpeg"), _starts(rb"\xff\xd8\xff"), ".jpg", writable=True),
    _picture("WebP", (".webp",), _starts(rb"RIFF....WEBP"), ".webp", writable=True),
    _picture("BMP", (".bmp",), _starts(rb"BM.{12}[\x0c-\x7c]\0\0\0"), ".bmp", writable=True),
    Format("camera raw", RAW_SUFFIXES, _is_raw, "photos.raw", None, (".tif",)),
    Format(
        "TIFF",
        (".tif", ".tiff", ".btf"),
        _is_tiff,
        "tiff.reader",
        "tiff.writer",
        other_suffixes=(".tf2", ".tf8", ".svs", ".ndpi", ".scn", ".bif", ".qptiff"),
    ),
    # These are TIFFs, and its reader tells them apart. Here they add their names and suffixes.
    Format("LSM", (".lsm",), _is_tiff, "tiff.reader"),
    Format("MetaMorph STK", (".stk",), _is_tiff, "tiff.reader"),
    Format(
        "OME-Zarr",
        (".zarr",),
        lambda path, _: is_zarr(path),
        "zarr_reader",
        "zarr_writer",
        (".ome.zarr",),
    ),
    Format("CZI", (".czi",), _starts(rb"ZISRAWFILE"), "instruments.czi"),
    Format("ND2", (".nd2",), _is_nd2, "instruments.nd2"),
    Format("LIF", (".lif",), _starts(rb"\x70\0\0\0....\x2a....<\0"), "instruments.lif"),
    Format(
        "FITS",
        (".fits", ".fit", ".fts"),
        _starts(rb"SIMPLE  ="),
        "instruments.fits",
        other_suffixes=(".fz", ".fits.gz", ".fit.gz", ".fts.gz"),
    ),
    Format("Imaris", (".ims",), _is_imaris, "instruments.imaris"),
    Format("AVIF", (".avif",), _is_avif, "photos.avif", None, (".jpg", *_LOSSLESS)),
    Format("HEIC", (".heic", ".heif", ".hif"), _is_heif, "photos.heif", None, (".jpg", *_LOSSLESS)),
    _picture("JPEG 2000", (".jp2", ".j2k", ".jpx"), _is_jp2, ".png"),
    _picture("GIF", (".gif",), _starts(rb"GIF8[79]a"), ".png"),
    _video("MOV", (".mov",), rb"....(ftypqt|moov|mdat|wide|free|skip|pnot)"),
    _video("MP4", (".mp4", ".m4v"), rb"....ftyp(?!M4[ABP])"),
    _video("WebM", (".webm",), rb"\x1aE\xdf\xa3.{0,40}webm"),
    _video("MKV", (".mkv",), rb"\x1aE\xdf\xa3"),
    _video("AVI", (".avi",), rb"RIFF....AVI "),
    # Last, as their marks are short and lie where other formats have data.
    Format(
        "DeltaVision",
        (".dv", ".r3d"),
        _starts(rb"(.{12}[\0-\7]\0\0\0.{80}\xa0\xc0|.{12}\0\0\0[\0-\7].{80}\xc0\xa0)"),
        "instruments.deltavision",
    ),
    Format(
        "MRC",
        _MRC_SUFFIXES,
        _is_mrc,
        "instruments.mrc",
        other_suffixes=(".map", ".ccp4", ".map.gz", ".mrc.gz"),
    ),
)
READABLE = tuple(suffix for each in FORMATS for suffix in each.suffixes)
_STILL = [each for each in FORMATS if each.extra != "video"]
OFFERED = tuple(suffix for each in _STILL for suffix in each.suffixes + each.other_suffixes)
"""What a viewer's file dialog lists. A video's frames can only be read in order."""
WRITABLE = tuple(suffix for each in FORMATS if each.writer_module for suffix in each.suffixes)


def format_of(path: Path) -> Format:
    """Recognise an existing file or store by its content, whatever its name."""
    head, possible = _head(path), list(FORMATS)
    if is_gzipped(path):
        possible = [each for each in FORMATS if each.may_be_gzipped]
        try:
            head = zlib.decompressobj(_GZIP).decompress(head, _HEAD_BYTES)
        except zlib.error as error:
            raise ContentError("it is a damaged gzip file") from error
    for each in possible:
        if each.claims(path, head):
            return each
    if path.is_file() and not path.stat().st_size:
        raise ContentError("it is empty (0 bytes)")
    names = ", ".join(each.name for each in FORMATS)
    raise ContentError(f"it is in none of the formats that can be read: {names}")


def format_for(target: Path) -> Format:
    """Return the format that the suffix of an output asks for."""
    suffix = target.suffix.lower()
    for each in FORMATS:
        if each.writer_module and suffix in each.suffixes:
            return each
    raise ValueError(f"cannot write {target}: its suffix must be one of {', '.join(WRITABLE)}")
