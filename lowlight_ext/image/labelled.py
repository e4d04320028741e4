"""xarray's arrays, whose axes have names, and whose pixels may still lie in a file."""

import sys
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from lowlight_ext.image.axes import ChannelAxis, Index, Layout, Source, find_layout

_NAMES = {
    "X": ("x",),
    "Y": ("y",),
    "Z": ("z",),
    "T": ("t", "time"),
    "C": ("c", "ch", "channel", "channels", "band", "bands", "wavelength"),
    "S": ("s", "rgb", "rgba", "samples"),
    "P": ("p", "m", "position", "scene", "series", "tile", "well", "field", "fov"),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}


def is_xarray(image: object) -> bool:
    return "xarray" in sys.modules and isinstance(image, sys.modules["xarray"].DataArray)


def pixels_of(image: Any) -> Source:
    """Return its dask array, or else something that reads only what it is asked for."""
    return _Unloaded(image) if image.chunks is None else image.data


def labelled_like(image: Any, pixels: Any) -> Any:
    """Attributes are left behind, as they may describe the old values."""
    return type(image)(pixels, coords=image.coords, dims=image.dims, name=image.name)


def names_for(image: Any, axis: ChannelAxis) -> list[str]:
    """Return its axes' names if `axis` is one of them, and else their letters."""
    names = [str(name) for name in image.dims]
    is_letter = isinstance(axis, str) and len(axis) == 1 and axis not in names
    return [_ROLES.get(name.lower(), name) for name in names] if is_letter else names


def layout_of(
    image: Any, channel_axis: ChannelAxis, unnamed: ChannelAxis = "auto", *, model_named: bool
) -> Layout | None:
    """Read the axes by their names, if any is known.

    `unnamed` stands in for an automatic `channel_axis` where the names leave the channels open.
    """
    roles = [_ROLES.get(str(name).lower(), "Q") for name in image.dims]
    if set(roles) == {"Q"}:
        return None
    if "C" in roles and "S" in roles and image.shape[roles.index("S")] not in (3, 4):
        roles[roles.index("S")] = "P"  # Such as scenes.
    named = next((roles.index(role) for role in "SC" if role in roles), None)
    if channel_axis == "auto":
        channel_axis = _automatic(roles, named, image.shape, unnamed)
    found = find_layout(image, channel_axis, model_named=model_named or named is not None)
    role = None if found.channel is None else roles[found.channel]
    if role == "S":
        found = replace(found, colour=found.channels in (3, 4), alpha=found.channels == 4)
    elif role == "C" and found.channels == 4 and image.dtype != "uint8":
        found = replace(found, colour=False)
    free = {role: axis for axis, role in enumerate(roles) if axis != found.channel}
    if {"Y", "X"} <= free.keys():
        found = replace(found, y=free["Y"], x=free["X"])
    planes = {roles[axis]: axis for axis in found.plane_axes}
    unrelated = tuple(axis for axis in found.plane_axes if roles[axis] in "PCS")
    return replace(found, z=planes.get("Z"), time=planes.get("T"), positions=unrelated)


def _automatic(
    roles: list[str], named: int | None, shape: tuple[int, ...], unnamed: ChannelAxis
) -> ChannelAxis:
    if len(roles) < 3 or named is not None:
        return None if len(roles) < 3 else named
    # Without both names, the last two unknown axes are the plane's.
    missing = len({"Y", "X"} - set(roles))
    unknown = [axis for axis, role in enumerate(roles) if role == "Q"]
    if len(unknown) <= missing:
        return None
    if unnamed != "auto":
        return unnamed
    if unknown[-1] == len(roles) - 1 and shape[-1] in (1, 3, 4):
        return unknown[-1]
    if short := [axis for axis in unknown[: len(unknown) - missing] if 2 <= shape[axis] <= 4]:
        raise ValueError(
            f"axis {short[0]} of an image of shape {shape} could be channels or not: name it "
            f"'channel' or pass axes or channel_axis={short[0]} if it is, and otherwise "
            "channel_axis=None"
        )
    return None


class _Unloaded:
    def __init__(self, image: Any) -> None:
        self._variable, self.shape, self.dtype = image.variable, image.shape, image.dtype
        stored = image.encoding.get("preferred_chunks", {})
        self.chunks = stored and tuple(stored.get(name, 1) for name in image.dims)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return self._variable[index].to_numpy()
