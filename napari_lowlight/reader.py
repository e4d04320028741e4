"""File → Open, for all that the library reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lowlight_ext import viewer

Reader = Callable[[str], list[tuple[Any, dict[str, Any], str]]]


def get_reader(path: str | list[str]) -> Reader | None:
    """Leave lists of files and plain folders to napari, which stacks them."""
    if not isinstance(path, str) or (Path(path).is_dir() and Path(path).suffix.lower() != ".zarr"):
        return None
    return lambda path: [(*layer, "image") for layer in viewer.read_layers(Path(path))]
