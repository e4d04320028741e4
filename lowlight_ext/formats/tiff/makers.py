"""The metadata that makers of microscopes put into their TIFFs."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Series
from lowlight_ext.formats.scenes import split, timed
from lowlight_ext.formats.tiff import micro_manager

_ZEISS_WIDTH = 1024  # For which its electron microscopes state the size of a pixel.
KINDS = ("lsm", "stk", *micro_manager.KINDS)


def describe(
    file: tifffile.TiffFile, stored: tifffile.TiffPageSeries, whole: Series
) -> list[Series]:
    """Return a series for each position."""
    whole = replace(whole, axes=stored.axes.replace("I", "Q"))
    if stored.kind == "lsm":
        return split(_lsm(file.lsm_metadata or {}, whole))
    if stored.kind == "stk":
        return split(_stk(file.stk_metadata or {}, whole))
    return micro_manager.describe(file, stored, whole)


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


def with_scan_scale(file: tifffile.TiffFile, series: Series) -> Series:
    """Scanning electron microscopes of FEI and Zeiss leave a printer's resolution in the tags."""
    side = (file.fei_metadata or {}).get("Scan", {}).get("PixelWidth")
    if len(numbers := (file.sem_metadata or {}).get("", ())) > 3:
        side = numbers[3] * _ZEISS_WIDTH / series.size("X")
    return replace(series, steps=units.steps("m", X=side, Y=side)) if side else series


def _lsm(metadata: dict[str, Any], series: Series) -> Series:
    sizes = {axis: metadata.get(f"VoxelSize{axis}") for axis in "XYZ" if axis in series.axes}
    channels = metadata.get("ChannelColors") or {}
    series = replace(
        series,
        steps=units.steps("m", **sizes) | units.steps("s", T=metadata.get("TimeIntervall")),
        channel_names=tuple(channels.get("ColorNames", ())),
        channel_colours=tuple((r, g, b) for r, g, b, *_ in channels.get("Colors", ())),
    )
    return timed(series, metadata.get("TimeStamps", ()))


def _stk(metadata: dict[str, Any], series: Series) -> Series:
    steps = units.steps("µm", Z=np.median(metadata.get("ZDistance", 0)))
    if metadata.get("SpatialCalibration"):
        sizes = {axis: metadata.get(f"{axis}Calibration") for axis in "XY"}
        steps |= units.steps(units.symbol(metadata.get("CalibrationUnits")), **sizes)
    # The stamps are the time of day, and start again at midnight.
    seconds = np.unwrap(
        np.divide(metadata.get("TimeCreated", ()), 1000), period=units.TIMES["d"][1]
    )
    return timed(replace(series, steps=steps), seconds)
