"""Reads and writes a path in whichever format it has."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.atomic import replacing
from lowlight_ext.image.axes import Index, Source
from lowlight_ext.io import pictures
from lowlight_ext.io.document import Document, Output
from lowlight_ext.io.registry import format_for, format_of
from lowlight_ext.io.views import OnDemand, whole


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Document]:
    """Open an image file or store. Whatever is wrong with it raises a ValueError that names it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    with contextlib.ExitStack() as stack:
        with _reading(path):
            document = format_of(path).reader.read(path, stack)
        series = [replace(each, pixels=_guarded(each.pixels, path)) for each in document.series]
        yield replace(document, series=series)


def check_writable(target: Path, document: Document, outputs: list[Output]) -> None:
    """Refuse, before any work, a format that cannot hold the result."""
    format_for(target).writer.check(target, document, outputs)


def write(target: Path, document: Document, outputs: list[Output]) -> None:
    with replacing(target) as path:
        format_for(target).writer.write(path, target, document, outputs)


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
