"""`enhance_file` and `analyze_files`, for files, stores and folders of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import DTypeLike

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import WORK_KEY, Record
from lowlight_ext.image.axes import ChannelAxis, StackAxis
from lowlight_ext.options import InRange, ModelName, Noise, Options, TileSize, check_tile_size
from lowlight_ext.pipeline.api import merges_recipe
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import folders, inventory
from lowlight_ext.runs.batch import Batch
from lowlight_ext.runs.channels import checked_pattern
from lowlight_ext.runs.experiment import analyze_together
from lowlight_ext.runs.plan import Status
from lowlight_ext.runs.progress import Progress, progress_bar
from lowlight_ext.runs.settings import Settings
from lowlight_ext.runs.site import entered

if TYPE_CHECKING:
    from distributed import Client

PathLike = str | os.PathLike[str]
Scheduler: TypeAlias = "str | Client | None"


@merges_recipe
def enhance_file(
    source: PathLike | Sequence[PathLike],
    target: PathLike,
    *,
    axes: str | None = None,
    channel_pattern: str | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    each: bool = False,
    metadata: bool = True,
    progress: Progress = None,
    scheduler: Scheduler = None,
    model: ModelName = "auto",
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
    noise: Noise = "auto",
    stack_axis: StackAxis = "auto",
    shadows: float = 1.0,
    preserve_range: bool = False,
    dtype: DTypeLike | None = None,
    recipe: Recipe | None = None,
    tile_size: TileSize = "auto",
    device: str = "auto",
) -> list[Path]:
    """Enhance files, streaming large ones and keeping their metadata. Return those written.

    Parameters
    ----------
    source : path, or list of paths
        Photos, raw files, videos, TIFF, OME-Zarr or a microscope's own files, or folders of them.
    target : path
        A file, whose suffix picks the format, or a folder. An input is never overwritten.
    axes : str
        Such as "ZCYX", for files that do not name their axes. S stands for RGB(A).
    channel_pattern : str
        A regular expression whose first group finds the channel in the name of a file that has
        one channel. By default, the names that instruments write are recognised.
    suffix : str
        Such as ".ome.tif", for the files written into a folder. By default each keeps its own,
        and a format that is only read becomes OME-TIFF, or JPEG or PNG if it is for photos.
    overwrite : bool
        Replace existing outputs. In a folder, an image that is no result is never replaced.
    resume : bool
        Skip the outputs that an earlier run has made from the same input in the same way.
    each : bool
        Adjust each file on its own, as photos are. By default, micrographs of one dtype, plane
        size and channel share a recipe, which is saved in the output folder for later runs.
    metadata : bool
        False leaves out Exif, XMP, IPTC and all other text of the input, and so any location.
    progress : bool or function
        Show a progress bar. By default only on a terminal. A function is told the share that is
        done of each phase in its place, and may raise to stop the run.
    scheduler : str or distributed.Client
        A dask cluster to do the work, such as "tcp://node:8786". Its workers need this package,
        and the files at the same paths.
    model, channel_axis, in_range, strength, denoise, stack_axis, shadows, preserve_range, dtype
        As for `enhance`.
    noise, recipe, tile_size, device
        As for `enhance`.

    Raises
    ------
    ValueError, OSError
        With several files, only after the good ones are done, naming each bad one.
    """
    asked = _options_among(locals())
    check_tile_size(tile_size)
    if recipe is not None:
        asked = replace(recipe.options, channel_axis=asked.channel_axis)
    if each and recipe is not None:
        raise ValueError("each=True (--each) conflicts with a recipe, which is for all files")
    pattern = checked_pattern(channel_pattern)
    settings = Settings(asked, recipe, axes, pattern, tile_size, device, metadata)
    sources, asked_for = _paths(source, scheduler), Path(target)
    (place,) = _paths(asked_for, scheduler)
    with entered(scheduler, settings, sources, place) as site:
        plan = Batch(site, overwrite, resume, each, progress).run(sources, place, suffix)
    plan.raise_failures()
    written = [item.output for item in plan.having(Status.WRITTEN)]
    return written if place == asked_for else [asked_for / p.relative_to(place) for p in written]


def analyze_files(
    source: PathLike | Sequence[PathLike],
    *,
    axes: str | None = None,
    channel_pattern: str | None = None,
    progress: Progress = None,
    scheduler: Scheduler = None,
    model: ModelName = "auto",
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
    noise: Noise = "auto",
    stack_axis: StackAxis = "auto",
    shadows: float = 1.0,
    preserve_range: bool = False,
    dtype: DTypeLike | None = None,
    device: str = "auto",
) -> Recipe:
    """Make one recipe from files or folders. The arguments are those of `enhance_file`.

    If each file has one channel, the recipe has a range for each channel's name.
    """
    asked = _options_among(locals())
    settings = Settings(asked, None, axes, checked_pattern(channel_pattern), device=device)
    sources = _paths(source, scheduler)
    with entered(scheduler, settings, sources) as site:
        plan = inventory.take(sources, site.settings, progress, site.workers)
        plan.raise_failures()
        if not plan.items:
            advice = "pass the originals, or name the files"
            raise ValueError(f"there are only results to analyze: {advice}")
        with progress_bar(progress, len(plan.items), "Analysing") as bar:
            return analyze_together(plan, site.settings, site.workers, bar.update)


def read_record(path: PathLike) -> Record:
    """Return the record of processing in a file that `enhance_file` wrote, of its first series."""
    with dispatch.opened(Path(path)) as document:
        if (record := document.series[0].record) is None:
            raise ValueError(f"{path} holds no record of processing by lowlight-ext")
    return {key: value for key, value in record.items() if key != WORK_KEY}


def image_paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return the images that `source` names, with folders listed."""
    listed = (folders.image_files(p) if folders.is_folder(p) else [p] for p in _paths(source))
    return [file for files in listed for file in files]


def _options_among(arguments: Mapping[str, Any]) -> Options:
    return Options.checked(**{field.name: arguments[field.name] for field in fields(Options)})


def _paths(source: PathLike | Sequence[PathLike], scheduler: Scheduler = None) -> list[Path]:
    """A cluster's workers have another working directory."""
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError("source must be a path or a list of paths: use enhance for arrays")
    found = [Path(path) for path in paths]  # type: ignore[arg-type]
    return found if scheduler is None else [path.absolute() for path in found]
