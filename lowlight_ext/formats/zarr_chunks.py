"""Reads a Zarr array so that a damaged chunk is an error that names it."""

import itertools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.views import OnDemand, too_small
from lowlight_ext.image.axes import Index

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup")
# A store of over 1 GiB has to hold a thousandth of its chunks.
_SPARSEST, _FEW_BYTES = 2**10, 2**20
_NO_CHUNK = 2**64 - 1  # In the index of a shard.


class _CheckedStore(LocalStore):
    """Blosc trusts the length in its header, and reads past the end of a chunk that is cut."""

    is_blosc = False
    leading_index = 0
    """How many chunks a shard lists at its start. An index at the end is lost with any cut."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is None or key.endswith(_METADATA):
            return content
        path, needed = self.root / key, 0
        if self.leading_index:
            spans = np.fromfile(path, "<u8", 2 * self.leading_index).reshape(-1, 2)
            needed = int(spans[spans[:, 0] != _NO_CHUNK].sum(axis=1).max(initial=0))
        elif self.is_blosc:
            needed = max(int.from_bytes(content[12:16].to_bytes(), "little"), 16)
        if path.stat().st_size < needed:
            raise ContentError(f"its chunk {path} is cut short")
        return content


def checked_pixels(folder: Path, array: zarr.Array[Any]) -> OnDemand:
    """`folder` is where `array` lies."""
    store = _CheckedStore(folder, read_only=True)
    # Only the metadata object, which zarr does not document, has shards' layout and chunks' keys.
    described: Any = array.metadata.to_dict()
    if array.shards:
        if described["codecs"][0]["configuration"]["index_location"] == "start":
            store.leading_index = math.prod(array.shards) // math.prod(array.chunks)
    elif array.compressors:
        store.is_blosc = "blosc" in type(array.compressors[-1]).__name__.lower()
    checked = zarr.open_array(store, mode="r", zarr_format=array.metadata.zarr_format)

    def read(index: Index) -> Any:
        try:
            return checked[index]
        except (ContentError, MemoryError):
            raise
        except Exception as error:  # The codecs raise all kinds, and do not say where.
            place = _first_damaged(checked, index)
            raise ContentError(f"its chunk {place} in {folder} is damaged") from error

    return OnDemand(array.shape, array.dtype, read)


def check_sparseness(folder: Path, array: zarr.Array[Any]) -> None:
    """Zarr takes missing chunks for blank ones, so that any shape fits any store."""
    needed = math.prod(array.shape) * array.dtype.itemsize // _SPARSEST
    if needed <= _FEW_BYTES:
        return
    each = math.prod(array.shards or array.chunks) * array.dtype.itemsize
    names = (name for *_, names in os.walk(folder, followlinks=True) for name in names)
    chunks = (name for name in names if name not in _METADATA)
    if next(itertools.islice(chunks, needed // each, None), None) is None:
        raise too_small(array.shape)


def _first_damaged(array: zarr.Array[Any], index: Index) -> str:
    sides = array.shards or array.chunks
    pairs = zip(index, sides, strict=True)
    for place in itertools.product(*(range(s.start // n, -(-s.stop // n)) for s, n in pairs)):
        try:
            array[tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, sides, strict=True))]
        except Exception:
            return array.metadata.encode_chunk_key(place)
    return "at an unknown place"
