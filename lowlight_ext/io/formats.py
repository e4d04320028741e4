"""Picks the reader or writer for a path."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.atomic import replacing
from lowlight_ext.image.axes import Index, Source
from lowlight_ext.io import pictures, tiff_reader, tiff_writer
from lowlight_ext.io.document import Document, Output
from lowlight_ext.io.views import OnDemand, whole

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
SUFFIXES = (*pictures.FORMATS, *TIFF_SUFFIXES, ".zarr")
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in _ZARR_MARKERS)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Document]:
    """Open an image file or store. Whatever is wrong with it raises a ValueError that names it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    with contextlib.ExitStack() as stack:
        with _reading(path):
            if path.is_dir():
                from lowlight_ext.io import zarr_reader  # zarr is slow to import.

                document = zarr_reader.read(path)
            elif path.suffix.lower() in TIFF_SUFFIXES:
                document = stack.enter_context(tiff_reader.opened(path))
            else:
                document = pictures.read(path)
        series = [replace(each, pixels=_guarded(each.pixels, path)) for each in document.series]
        yield replace(document, series=series)


def check_writable(target: Path, document: Document, outputs: list[Output]) -> None:
    """Refuse, before any work, a format that cannot hold the result."""
    suffix = check_suffix(target)
    if suffix in pictures.FORMATS:
        pictures.check(target, outputs)
    elif suffix in TIFF_SUFFIXES:
        tiff_writer.check(target, document, outputs)
    else:
        from lowlight_ext.io import zarr_writer

        zarr_writer.check(document, outputs)


def write(target: Path, document: Document, outputs: list[Output]) -> None:
    suffix = check_suffix(target)
    with replacing(target) as path:
        if suffix in pictures.FORMATS:
            pictures.write(path, target, outputs[0])
        elif suffix in TIFF_SUFFIXES:
            tiff_writer.write(path, document, outputs)
        else:
            from lowlight_ext.io import zarr_writer

            zarr_writer.write(path, document, outputs)


def check_suffix(target: Path) -> str:
    if (suffix := target.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"cannot write {target}: its suffix must be one of {', '.join(SUFFIXES)}")
    return suffix


def read_picture(path: Path) -> NDArray[Any]:
    """Return a file's one image, upright and without alpha, as Y×X or Y×X×3."""
    with opened(path) as document:
        series = document.series[0]
        sizes = zip(series.axes, series.pixels.shape, strict=True)
        samples = "S" if series.colour or series.alpha else ""
        if any(size > 1 and letter not in f"YX{samples}" for letter, size in sizes):
            raise ValueError(
                f"{path} must be one grey or colour image, but has shape {series.pixels.shape}"
            )
        pixels = whole(series.pixels)
    if samples:
        pixels = np.moveaxis(pixels, series.axes.index("S"), -1)
    pixels = pixels.reshape(series.size("Y"), series.size("X"), -1)
    return pictures.upright(
        pixels[..., :3] if series.colour else pixels[..., 0], series.orientation
    )


class UnreadableError(ValueError):
    """Its message names the file."""


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The decoders raise all kinds.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UnreadableError(f"cannot read {path}: {cause or type(error).__name__}") from error


def _guarded(pixels: Source, path: Path) -> Source:
    def read(index: Index) -> Any:
        with _reading(path):
            return pixels[index]

    return OnDemand(tuple(pixels.shape), pixels.dtype, read)
