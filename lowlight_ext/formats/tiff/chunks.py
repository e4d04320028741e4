"""A TIFF's strips, tiles or pages as the chunks of a zarr array."""

from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.storage import WrapperStore


class _WithRanges(WrapperStore[Store]):
    """zarr may ask for some rows of a chunk, and tifffile gives only whole ones."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        whole = await super().get(key, prototype)
        if whole is None or byte_range is None:
            return whole
        return whole[byte_range.start : byte_range.end]


def as_array(store: Store) -> Any:
    return zarr.open_array(_WithRanges(store), mode="r")
