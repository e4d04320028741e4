"""The metadata that Zeiss, MetaMorph and Micro-Manager put into their TIFFs."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Series
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import OnDemand

MICRO_MANAGER = ("mmstack", "ndtiff")
KINDS = ("lsm", "stk", *MICRO_MANAGER)


def describe(
    file: tifffile.TiffFile, stored: tifffile.TiffPageSeries, whole: Series
) -> list[Series]:
    """Return a series for each position."""
    whole = replace(whole, axes=stored.axes.replace("I", "Q"))
    if stored.kind == "lsm":
        return split(_lsm(file.lsm_metadata or {}, whole))
    if stored.kind == "stk":
        return split(_stk(file.stk_metadata or {}, whole))
    summary = (file.micromanager_metadata or {}).get("Summary", {})
    return _acquired(stored, _micro_manager(summary, whole))


def with_metaseries(file: tifffile.TiffFile, series: Series) -> Series:
    """MetaMorph and ImageXpress describe a plane in XML of their own."""
    plane: dict[str, Any] = {}
    with contextlib.suppress(ValueError, SyntaxError):  # Then it is only a description.
        plane = (file.metaseries_metadata or {}).get("PlaneInfo", {})
    if plane.get("spatial-calibration-state"):
        sizes = {axis: plane.get(f"spatial-calibration-{axis.lower()}") for axis in "XY"}
        unit = units.symbol(plane.get("spatial-calibration-units"))
        series = replace(series, steps=units.steps(unit, **sizes))
    light = plane.get("_IllumSetting_")
    return replace(series, channel_names=(str(light),)) if light and not series.colour else series


def with_slide_scale(file: tifffile.TiffFile, series: Series) -> Series:
    """Aperio's scanners state microns per pixel in the description, and not in the tags."""
    stated = re.search(r"\|MPP = (\d*\.?\d+)", file.pages.first.description)
    if stated is None:
        return series
    return replace(series, steps=units.steps("µm", X=float(stated[1]), Y=float(stated[1])))


def _lsm(metadata: dict[str, Any], series: Series) -> Series:
    sizes = {axis: metadata.get(f"VoxelSize{axis}") for axis in "XYZ" if axis in series.axes}
    channels = metadata.get("ChannelColors") or {}
    return replace(
        series,
        steps=units.steps("m", **sizes) | units.steps("s", T=metadata.get("TimeIntervall")),
        channel_names=tuple(channels.get("ColorNames", ())),
        channel_colours=tuple((r, g, b) for r, g, b, *_ in channels.get("Colors", ())),
    )


def _stk(metadata: dict[str, Any], series: Series) -> Series:
    steps = units.steps("µm", Z=np.median(metadata.get("ZDistance", 0)))
    if metadata.get("SpatialCalibration"):
        sizes = {axis: metadata.get(f"{axis}Calibration") for axis in "XY"}
        steps |= units.steps(units.symbol(metadata.get("CalibrationUnits")), **sizes)
    if "T" in series.axes:
        steps |= units.steps("ms", T=np.median(np.diff(metadata["TimeCreated"].astype(float))))
    return replace(series, steps=steps)


def _micro_manager(summary: dict[str, Any], series: Series) -> Series:
    side = summary.get("PixelSize_um")
    steps = series.steps | units.steps("µm", X=side, Y=side, Z=summary.get("z-step_um"))
    steps |= units.steps("ms", T=summary.get("Interval_ms") or summary.get("WaitInterval"))
    colours = [code for code in summary.get("ChColors") or () if isinstance(code, int)]
    return replace(
        series,
        steps=steps,
        channel_names=tuple(map(str, summary.get("ChNames") or ())),
        channel_colours=tuple((code >> 16 & 255, code >> 8 & 255, code & 255) for code in colours),
    )


def _acquired(stored: tifffile.TiffPageSeries, whole: Series) -> list[Series]:
    """A run that was stopped early promises times and positions that it never took."""
    outer = whole.axes[: -len(stored.keyframe.shape)]
    taken = np.array([page is not None for page in stored]).reshape(stored.shape[: len(outer)])
    within = [axis for axis, letter in enumerate(outer) if letter in "TZCQ"]
    by_position = np.moveaxis(taken, within, range(-len(within), 0))
    by_position = by_position.reshape(-1, *(taken.shape[axis] for axis in within))
    letters = [outer[axis] for axis in within]
    found = []
    for series, planes in zip(split(whole), by_position, strict=True):
        if planes.any() and "T" in series.axes:
            shape, source = list(series.pixels.shape), series.pixels
            shape[series.axes.index("T")] = int(np.nonzero(planes)[letters.index("T")].max()) + 1
            series = replace(
                series, pixels=OnDemand(tuple(shape), source.dtype, source.__getitem__)
            )
        found += [series] if planes.any() else []
    return found
