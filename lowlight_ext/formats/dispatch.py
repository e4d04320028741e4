"""Reads and writes a path in whichever format it has."""

import contextlib
import errno
import gzip
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from lowlight_ext.atomic import replacing
from lowlight_ext.formats.colour import with_spaces
from lowlight_ext.formats.document import Document, Output, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.photos.planes import as_picture, is_picture
from lowlight_ext.formats.registry import format_for, format_of, is_gzipped
from lowlight_ext.formats.views import OnDemand, whole
from lowlight_ext.image.axes import Index, Source


class UnreadableError(ValueError):
    """Its message names the file."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Document]:
    """Open an image file or store. Whatever is wrong with it raises a ValueError that names it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    with contextlib.ExitStack() as stack:
        with _reading(path):
            stored = format_of(path).reader.read(_unzipped(path, stack), stack)
            document = with_spaces(_images_only(stored))
        # Most of the libraries seek in one handle, which threads cannot share.
        lock = threading.Lock()
        series = [replace(s, pixels=_guarded(s, path, lock)) for s in document.series]
        yield replace(document, series=series)


class OpenFile:
    """Stays open for as long as something refers to it."""

    def __init__(self, path: Path) -> None:
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        self.document = resources.enter_context(opened(path))


def loaded(document: Document) -> Document:
    """Return it with all pixels in memory, so that its file can be closed."""
    series = [
        replace(s, pixels=s.pixels[tuple(slice(0, size) for size in s.pixels.shape)], chunks=None)
        for s in document.series
    ]
    return replace(document, series=series)


def check_writable(target: Path, document: Document, outputs: list[Output]) -> None:
    """Refuse, before any work, a format that cannot hold the result."""
    format_for(target).writer.check(target, document, outputs)


def write(
    target: Path, document: Document, outputs: list[Output], *, overwrite: bool = True
) -> None:
    with replacing(target, overwrite=overwrite) as path:
        format_for(target).writer.write(path, target, document, outputs)


def read_picture(path: Path) -> NDArray[Any]:
    """Return a file's one image, upright and without alpha, as Y×X or Y×X×3."""
    with opened(path) as document:
        series = document.series[0]
        if not is_picture(series):
            raise ValueError(
                f"{path} must be one grey or colour image, but has shape {series.pixels.shape}"
            )
        pixels = as_picture(whole(series.pixels), series)
    return pixels[..., :3].copy() if series.colour else pixels[..., 0].copy()


def _unzipped(path: Path, resources: contextlib.ExitStack) -> Path:
    """Readers jump about in a file, and gzip can only start again from its beginning."""
    if not is_gzipped(path):
        return path
    copy = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="lowlight-")), path.stem)
    with gzip.open(path) as packed, copy.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return copy


def _images_only(document: Document) -> Document:
    """A line scan among a project's images is left out. One on its own is refused later."""
    if not document.series:
        raise ContentError("; ".join(["it holds no image", *document.left_out]))
    images = [each for each in document.series if not each.lacks_planes] or document.series
    if len(images) < len(document.series):
        scans = [_described(each) for each in document.series if each.lacks_planes]
        document = replace(document, series=images, left_out=(*document.left_out, *scans))
    for each in images:
        if len(each.axes) < 2:
            raise ContentError(_described(each))
        if each.pixels.dtype.kind not in "uif":
            raise ContentError(f"its pixels are {each.pixels.dtype}, and not integers or floats")
        if min(each.pixels.shape) < 1:
            raise ContentError(f"it is empty, with shape {each.pixels.shape}")
    return document


def _described(scan: Series) -> str:
    return f"{scan.name or 'a series'} has the axes {scan.axes}, and not both Y and X"


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The decoders raise all kinds.
        raise UnreadableError(f"cannot read {path}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """A library's message speaks of its own insides, so it stays in the traceback."""
    if isinstance(error, ContentError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    # An invalid argument is a seek to an offset that makes no sense.
    if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
        return os.strerror(error.errno)
    return "it is cut short or damaged, or uses a part of its format that cannot be read"


def _guarded(series: Series, path: Path, lock: threading.Lock) -> Source:
    pixels = series.pixels

    def read(index: Index) -> Any:
        with lock, _reading(path):
            return pixels[index]

    return OnDemand(tuple(pixels.shape), pixels.dtype, read, series.chunks)
