"""The formats: how each is recognised, and which modules read and write it."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lowlight_ext.io.document import Document, Output

_HEAD_BYTES = 1024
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
    """Modules are named and not imported, as their libraries are slow to load."""

    name: str
    suffixes: tuple[str, ...]
    claims: Claim
    reader_module: str
    writer_module: str

    @property
    def reader(self) -> Reader:
        return importlib.import_module(f"{__package__}.{self.reader_module}")

    @property
    def writer(self) -> Writer:
        return importlib.import_module(f"{__package__}.{self.writer_module}")


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in _ZARR_MARKERS)


def _marked(*marks: bytes, at: int = 0) -> Claim:
    return lambda _, head: head.startswith(marks, at)


FORMATS = (
    Format("PNG", (".png",), _marked(b"\x89PNG"), "pictures", "pictures"),
    Format("JPEG", (".jpg", ".jpeg"), _marked(b"\xff\xd8\xff"), "pictures", "pictures"),
    Format("WebP", (".webp",), _marked(b"WEBP", at=8), "pictures", "pictures"),
    Format("BMP", (".bmp",), _marked(b"BM"), "pictures", "pictures"),
    Format(
        "TIFF",
        (".tif", ".tiff", ".btf"),
        _marked(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        "tiff_reader",
        "tiff_writer",
    ),
    Format("OME-Zarr", (".zarr",), lambda path, _: is_zarr(path), "zarr_reader", "zarr_writer"),
)
SUFFIXES = tuple(suffix for each in FORMATS for suffix in each.suffixes)


def format_of(path: Path) -> Format:
    """Recognise an existing file or store by its content, whatever its name."""
    head = b""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    for each in FORMATS:
        if each.claims(path, head):
            return each
    names = ", ".join(each.name for each in FORMATS)
    raise ValueError(f"it is in none of the formats that can be read: {names}")


def format_for(target: Path) -> Format:
    """Return the format that the suffix of an output asks for."""
    for each in FORMATS:
        if target.suffix.lower() in each.suffixes:
            return each
    raise ValueError(f"cannot write {target}: its suffix must be one of {', '.join(SUFFIXES)}")
