"""`enhance_file` and `analyze_files`, for files, stores and folders of them."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike
from tqdm.auto import tqdm

from lowlight_ext.engine import choose_device
from lowlight_ext.image.axes import ChannelAxis, StackAxis
from lowlight_ext.io import folders, formats
from lowlight_ext.io.convert import Conversion
from lowlight_ext.io.document import Record
from lowlight_ext.methods import load_method
from lowlight_ext.options import InRange, ModelName, Options, TileSize, check_tile_size
from lowlight_ext.pipeline.analysis import Input, make_recipe
from lowlight_ext.pipeline.api import merges_recipe
from lowlight_ext.pipeline.recipe import Recipe

PathLike = str | os.PathLike[str]
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


@merges_recipe
def enhance_file(
    source: PathLike | Sequence[PathLike],
    target: PathLike,
    *,
    axes: str | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool | None = None,
    model: ModelName = "auto",
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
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
        PNG, JPEG, WebP, BMP, TIFF (plain, ImageJ or OME) or OME-Zarr, or folders of them.
    target : path
        A file, whose suffix picks the format, or a folder. An input is never overwritten.
    axes : str
        Such as "ZCYX", for files that do not name their axes. S stands for RGB(A).
    suffix : str
        Such as ".ome.tif", for the files written into a folder. By default each keeps its own.
    overwrite : bool
        Replace existing outputs.
    resume : bool
        Skip the outputs that an earlier run with the same options has finished.
    progress : bool
        Show a progress bar. By default only on a terminal.
    model, channel_axis, in_range, strength, denoise, stack_axis, shadows, preserve_range, dtype
        As for `enhance`.
    recipe, tile_size, device
        As for `enhance`. Without a recipe, each file is adjusted on its own.

    Raises
    ------
    ValueError, OSError
        With several files, only after the good ones are done, naming each bad one.
    """
    asked = Options.checked(
        model=model,
        channel_axis=channel_axis,
        in_range=in_range,
        strength=strength,
        denoise=denoise,
        stack_axis=stack_axis,
        shadows=shadows,
        preserve_range=preserve_range,
        dtype=dtype,
    )
    check_tile_size(tile_size)
    if recipe is not None:
        asked = replace(recipe.options, channel_axis=asked.channel_axis)
    # What would fail for every file fails now.
    chosen_device = choose_device(device)
    if asked.model != "auto":
        load_method(asked.model, chosen_device)
    conversion = Conversion(asked, recipe, axes, tile_size, device)
    pairs = folders.plan(_paths(source), Path(target), suffix)
    remaining = [pair for pair in pairs if _is_due(pair[1], conversion, overwrite, resume)]

    written, failures, scientific = [], [], False
    disable = None if progress is None else not progress
    with tqdm(total=len(remaining), disable=disable, bar_format=_BAR) as bar:
        for number, (file, output) in enumerate(remaining, start=1):
            bar.set_description(file.name)
            try:
                with _naming(file):
                    recipes = conversion.run(file, output, lambda share: _advance(bar, share))
            except (OSError, ValueError) as error:
                if len(pairs) == 1:
                    raise
                failures.append(str(error))
            else:
                written.append(output)
                scientific |= any(not each.colour for each in recipes)
            _advance(bar, number - bar.n)
    if scientific and len(pairs) > 1 and recipe is None and isinstance(asked.in_range, str):
        warnings.warn(
            "each file was adjusted on its own, which hides differences between them: to compare "
            "them, make one recipe with `lowlight analyze` and pass it as --recipe",
            stacklevel=2,
        )
    if failures:
        raise ValueError("\n".join([f"{len(failures)} of {len(pairs)} files failed:", *failures]))
    return written


def analyze_files(
    source: PathLike | Sequence[PathLike],
    *,
    axes: str | None = None,
    progress: bool | None = None,
    model: ModelName = "auto",
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
    stack_axis: StackAxis = "auto",
    shadows: float = 1.0,
    preserve_range: bool = False,
    dtype: DTypeLike | None = None,
    device: str = "auto",
) -> Recipe:
    """Make one recipe from files or folders. The arguments are those of `enhance_file`."""
    asked = Options.checked(
        model=model,
        channel_axis=channel_axis,
        in_range=in_range,
        strength=strength,
        denoise=denoise,
        stack_axis=stack_axis,
        shadows=shadows,
        preserve_range=preserve_range,
        dtype=dtype,
    )
    files, count = image_paths(source), 0
    for file in files:
        if file.is_dir() or file.suffix.lower() in (".tif", ".tiff", ".btf"):
            with formats.opened(file) as document:
                count += len(document.series) - 1
    current: list[Path] = []

    def images() -> Iterator[Input]:
        for file in tqdm(files, disable=None if progress is None else not progress, unit="file"):
            current[:] = [file]
            with formats.opened(file) as document:
                for series in document.series:
                    yield series.pixels, series.with_axes(axes, asked.channel_axis)[1]

    try:
        return make_recipe(images(), len(files) + count, asked, choose_device(device))
    except ValueError:
        with _naming(*current) if current else contextlib.nullcontext():
            raise


def read_record(path: PathLike) -> Record:
    """Return the record of processing in a file that `enhance_file` wrote, of its first series."""
    with formats.opened(Path(path)) as document:
        if (record := document.series[0].record) is None:
            raise ValueError(f"{path} holds no record of processing by lowlight-ext")
    return record


def image_paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return the images that `source` names, with folders listed."""
    listed = (folders.image_files(p) if folders.is_folder(p) else [p] for p in _paths(source))
    return [file for files in listed for file in files]


def _paths(source: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError("source must be a path or a list of paths: use enhance for arrays")
    return [Path(path) for path in paths]  # type: ignore[arg-type]


def _is_due(output: Path, conversion: Conversion, overwrite: bool, resume: bool) -> bool:
    if not output.exists():
        return True
    if folders.is_folder(output):
        raise FileExistsError(f"{output} is a folder and not an image: choose another output")
    if resume and conversion.made(output):
        return False
    if not overwrite:
        problem = "was not made with these options" if resume else "exists"
        advice = "" if resume else ", or --resume to skip finished files"
        raise FileExistsError(f"{output} {problem}: pass --overwrite to replace it{advice}")
    return True


def _advance(bar: Any, share: float) -> None:
    bar.update(min(share, bar.total - bar.n))


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except formats.UnreadableError:
        raise
    except (TypeError, ValueError, MemoryError) as error:
        raise ValueError(f"{file}: {str(error) or 'out of memory'}") from error
    except OSError as error:
        raise OSError(f"{file}: {error}") from error
