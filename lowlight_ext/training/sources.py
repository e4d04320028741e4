"""The images to train on, from folders or arrays, all checked before the first step."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.image.depth import at_full_depth
from lowlight_ext.image.ranges import photo_white
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.folders import image_files, is_folder, pair_by_stem

Images = str | os.PathLike[str] | Sequence[NDArray[Any]] | NDArray[Any]


@dataclass(frozen=True)
class Picture:
    pixels: NDArray[Any]
    """Y×X×C, with one or three channels, in the file's dtype."""
    white: float


class ExampleSet(Protocol):
    """Examples, each of which is one picture or several aligned ones."""

    @property
    def largest(self) -> int:
        """The longest side of any."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sequence[Picture]: ...


Item = tuple[str, Path | NDArray[Any]]


class Examples:
    """One collection of images, or several whose images belong together."""

    def __init__(self, *collections: tuple[str, Images]) -> None:
        listed = [_items(role, images) for role, images in collections]
        if len(listed) == 2 and all(isinstance(items[0][1], Path) for items in listed):
            pairs = pair_by_stem(*([Path(name) for name, _ in items] for items in listed))
            listed = [[(str(path), path) for path in side] for side in zip(*pairs, strict=True)]
        if len({len(items) for items in listed}) > 1:
            counts = " and ".join(str(len(items)) for items in listed)
            raise ValueError(f"pairs need as many low as high images, not {counts}")
        self._hold(list(zip(*listed, strict=True)))

    @classmethod
    def of_items(cls, examples: Sequence[Sequence[Item]]) -> Self:
        self = cls.__new__(cls)
        self._hold([tuple(items) for items in examples])
        return self

    def _hold(self, items: list[tuple[Item, ...]]) -> None:
        self._items = items
        self.largest = max(self._checked_side(index) for index in range(len(self)))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> list[Picture]:
        return [_load(*item) for item in self._items[index]]

    def _checked_side(self, index: int) -> int:
        shapes = [picture.pixels.shape[:2] for picture in self[index]]
        if len(set(shapes)) > 1:
            sides = zip(self._items[index], shapes, strict=True)
            sizes = " but ".join(f"{name} is {w}×{h}" for (name, _), (h, w) in sides)
            raise ValueError(f"a pair must have one size: {sizes}")
        return max(shapes[0])


def files_in(path: Path) -> list[Path]:
    """Return a folder's images, or the one that `path` is."""
    return [path] if path.exists() and not is_folder(path) else image_files(path)


def _items(role: str, images: Images) -> list[Item]:
    if isinstance(images, str | os.PathLike):
        return [(str(path), path) for path in files_in(Path(images))]
    if isinstance(images, np.ndarray) and (images.ndim < 3 or images.shape[2:] in [(3,), (4,)]):
        images = [images]
    if not len(images):
        raise ValueError(f"{role} holds no images")
    return [(f"{role}[{index}]", image) for index, image in enumerate(images)]


def _load(name: str, item: Path | NDArray[Any]) -> Picture:
    pixels = read_picture(item) if isinstance(item, Path) else np.asarray(item)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(f"{name} must be a grey or colour image, but has shape {pixels.shape}")
    pixels = at_full_depth(pixels[..., :3])
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"{name} must hold integers or floats, not {pixels.dtype}")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError(f"{name} holds NaN or infinite pixels")
    return Picture(pixels[..., :3], photo_white(pixels.dtype, lambda: pixels))


def describe(low: Images | None, high: Images | None) -> str:
    roles = [
        (role, images) for role, images in (("low", low), ("high", high)) if images is not None
    ]
    counts = [f"{len(_items(role, images))} {role} images" for role, images in roles]
    return " and ".join(counts) or "generated images"


def fingerprint(*collections: Images | None) -> str:
    """Digest the content of all the images, by which a run knows its own checkpoint."""

    def digest(item: Path | NDArray[Any]) -> object:
        if isinstance(item, Path):
            return fingerprints.of_files([item])
        return np.shape(item), hashlib.sha256(np.ascontiguousarray(item).data).hexdigest()

    listed = ([] if images is None else _items("images", images) for images in collections)
    return fingerprints.of_values([[digest(item) for _, item in items] for items in listed])


def first_picture(images: Images) -> NDArray[Any]:
    pixels = _load(*_items("low", images)[0]).pixels
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels
