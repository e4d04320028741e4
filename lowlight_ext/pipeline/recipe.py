"""The outcome of an analysis, which fixes how images are enhanced. docs/formats.md has its file."""

import contextlib
import json
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from lowlight_ext import catalogue
from lowlight_ext.atomic import write_bytes
from lowlight_ext.methods import METHODS, parameters_for
from lowlight_ext.options import Options
from lowlight_ext.pipeline.decisions import Decisions
from lowlight_ext.pipeline.wording import removal, sentence

FORMAT_VERSION = 3
_LARGEST_FILE = 2**24
# What earlier formats did not store, with the values that give their pixels.
_OPTIONS_OF_FORMAT_1 = {"stack_axis": None, "shadows": 0}
_FIELDS_OF_FORMAT_1 = {
    "neighbours": 0,
    "neighbours_along": "",
    "channel_names": [],
    "compressed": 0,
}
_FIELDS_OF_FORMAT_2 = {
    "colour_managed": False,
    "frames": 0,
    "frames_along": "",
    "averages_time": False,
    "axes": "",
    "removed": None,
    "put_back": None,
}


@dataclass(frozen=True)
class Recipe(Decisions):
    """What `analyze` decided. Pass it as ``enhance(image, recipe=recipe)``."""

    @property
    def model(self) -> str:
        """The model's name, or the path of its weights."""
        return self.options.model

    def for_channel(self, name: str | Sequence[str]) -> "Recipe":
        """Return the part for one of `channel_names`, or for several in the order given."""
        names = [name] if isinstance(name, str) else list(name)
        if not names or not set(names) <= set(self.channel_names):
            known = ", ".join(map(repr, self.channel_names)) or "no named channel"
            raise ValueError(f"the recipe has ranges for {known}, and not for {name!r}")
        places = [self.channel_names.index(each) for each in names]
        given = self.options.noise
        if not isinstance(given, str) and len(given) > 1:
            given = tuple(given[place] for place in places)
        return replace(
            self,
            options=replace(self.options, noise=given),
            ranges=tuple(self.ranges[place] for place in places),
            noise=tuple(self.noise[place] for place in places),
            curves=tuple(self.curves[place] for place in places),
            channel_names=tuple(names) if any(names) else (),
        )

    def record(self, clipped: float | None = None) -> dict[str, Any]:
        """Return a record of the processing to keep with a result. It names no folder.

        `clipped` is the share counted in that result, where the default is the analysed sample's.
        """
        record = self._as_json()
        record["options"]["model"] = Path(self.model).name
        return record if clipped is None else record | {"clipped": clipped}

    def removal(self) -> str | None:
        """Say in one line how much denoising removed and put back, if that was measured."""
        return removal(self)

    def methods(self) -> str:
        """Word the processing as a sentence for a methods section."""
        return sentence(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe as JSON. The file appears whole or not at all."""
        write_bytes(Path(path), self.encoded(Path(path).parent))

    def encoded(self, folder: Path, **notes: Any) -> bytes:
        """Return the content of a file in `folder`, from where it names a weights file."""
        content = self._as_json()
        if Path(self.model).is_absolute():
            with contextlib.suppress(ValueError):  # Nothing leads to another drive on Windows.
                way = Path(os.path.relpath(self.model, folder.resolve())).as_posix()
                content["options"]["model"] = f"./{way}" if catalogue.by_name(way) else way
        return f"{json.dumps(content | notes, indent=2)}\n".encode()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a saved recipe, or a record of processing."""
        with Path(path).open("rb") as file:
            content = file.read(_LARGEST_FILE)
        try:
            recipe = cls.from_record(json.loads(content))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"recipe: {path} is not a usable recipe file: {error}") from error
        weights = Path(path).parent / recipe.model
        if catalogue.by_name(recipe.model) or not os.path.isfile(weights):  # noqa: PTH113
            return recipe
        return replace(recipe, options=replace(recipe.options, model=str(weights.resolve())))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        """Rebuild the recipe from the record in a result's metadata."""
        if not isinstance(record, Mapping):
            raise ValueError("it is not a JSON object")
        if (version := _field(record, "format_version", int)) > FORMAT_VERSION:
            raise ValueError(f"format {version} needs a newer lowlight-ext")
        given = _field(record, "options", Mapping)
        if version == 1:
            record, given = _FIELDS_OF_FORMAT_1 | dict(record), _OPTIONS_OF_FORMAT_1 | dict(given)
        if version <= 2:
            record = _FIELDS_OF_FORMAT_2 | dict(record)
        if (architecture := _field(record, "architecture", str)) not in METHODS:
            raise ValueError(f"its architecture '{architecture}' is unknown")
        options, curves = _options("options", **given), _each(record, "curves", Mapping)
        stored_ranges = [
            _each({"ranges": r}, "ranges", numbers.Real)
            for r in _each(record, "ranges", list | tuple)
        ]
        ranges = _options("ranges", in_range=stored_ranges).in_range
        assert not isinstance(ranges, str)
        recipe = cls(
            options,
            architecture,
            _field(record, "model_hash", str),
            str(_options("input_dtype", dtype=_field(record, "input_dtype", str)).dtype),
            _field(record, "colour", bool),
            ranges,
            tuple(map(float, _each(record, "noise", numbers.Real))),
            tuple(parameters_for(architecture, c).from_stored(c, version, options) for c in curves),
            float(_field(record, "clipped", numbers.Real)),
            _field(record, "version", str),
            _field(record, "neighbours", int),
            _field(record, "neighbours_along", str),
            _each(record, "channel_names", str),
            float(_field(record, "compressed", numbers.Real)),
            _field(record, "colour_managed", bool),
            _field(record, "frames", int),
            _field(record, "frames_along", str),
            _field(record, "averages_time", bool),
            _field(record, "axes", str),
            _field(record, "removed", numbers.Real | None),
            _field(record, "put_back", numbers.Real | None),
        )
        recipe._check_counts()
        return recipe

    def _check_counts(self) -> None:
        channels = len(self.ranges)
        counts = (3, 1) if self.colour else (channels, channels)
        if (channels, len(self.curves)) != counts or len(self.noise) != channels:
            raise ValueError("its ranges, noise and curves are not for the same channels")
        if len(self.channel_names) not in (0, channels):
            raise ValueError("its channel_names and ranges are not for the same channels")
        if not all(0 <= noise < math.inf for noise in self.noise):
            raise ValueError("its noise must be finite, and 0 or more")

    def _as_json(self) -> dict[str, Any]:
        content = {"format_version": FORMAT_VERSION, **_fields_of(self)}
        return json.loads(json.dumps(content, default=_fields_of))


def _fields_of(instance: Any) -> dict[str, Any]:
    """Unlike `asdict` this copies nothing, which counts in a folder of small files."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _field(record: Mapping[str, Any], name: str, kind: Any) -> Any:
    if name not in record:
        raise ValueError(f"it has no '{name}'")
    value = record[name]
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"its {name} cannot be {json.dumps(value, default=str)[:40]}")
    return value


def _each(record: Mapping[str, Any], name: str, kind: Any) -> tuple[Any, ...]:
    return tuple(_field({name: item}, name, kind) for item in _field(record, name, list | tuple))


def _options(field: str, /, **given: Any) -> Options:
    try:
        return Options.checked(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"in its {field}, {error}") from error
