"""What an analysis decides for one group of channels, beside their ranges."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from lowlight_ext.options import Options


def bounded(
    least: float = -math.inf, most: float = math.inf, default: Any = MISSING, count: int = 0
) -> Any:
    """Declare a finite number, or `count` of them. With a default of None, it may be that too."""
    return field(default=default, metadata={"limits": (least, most), "count": count})


def flag(default: Any = MISSING) -> Any:
    """Declare 0 or 1."""
    return field(default=default, metadata={"limits": (0, 1), "count": 0, "flag": True})


def _checked(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, (float, numbers.Real)) or not math.isfinite(value):
        raise ValueError(f"its {name} must be a number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"its {name} must be from {least:g} to {most:g}")
    return float(value)


@dataclass(frozen=True)
class Parameters(Mapping[str, Any]):
    """Subclasses add fields. As a mapping, they are what a recipe stores."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, limits, count = self[each.name], each.metadata["limits"], each.metadata["count"]
            if value is None and each.default is None:
                continue
            if not count:
                value = _checked(each.name, value, *limits)
            elif isinstance(value, list | tuple) and len(value) == count:
                value = tuple(_checked(each.name, item, *limits) for item in value)
            else:
                raise ValueError(f"its {each.name} must be {count} numbers")
            object.__setattr__(self, each.name, value)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], version: int, options: Options) -> Self:
        given = cls.migrated(dict(stored), version, options)
        if unknown := given.keys() - {each.name for each in fields(cls)}:
            raise ValueError(f"its curves have an unknown {min(unknown)}")
        if absent := {each.name for each in fields(cls) if each.default is MISSING} - given.keys():
            raise ValueError(f"its curves have no {min(absent)}")
        return cls(**given)

    @classmethod
    def migrated(cls, stored: dict[str, Any], version: int, options: Options) -> dict[str, Any]:
        """Turn what an earlier format stored into fields that give the same pixels today."""
        return stored

    def towards(self, other: Self, share: float) -> Self:
        """Return those that lie this `share` of the way to the `other`. Flags are the other's."""
        between = {}
        for each in fields(self):
            old, new = self[each.name], other[each.name]
            if old is not None and new is not None and old != new and not each.metadata.get("flag"):
                value = np.add(old, share * np.subtract(new, old)).clip(*each.metadata["limits"])
                between[each.name] = value.tolist()
        return replace(other, **between)

    def denoises(self) -> bool:
        """Return whether `denoise` has any effect under these parameters."""
        return True

    def is_bounded(self) -> bool:
        """Return whether what denoising removes is measured, and tested against the noise."""
        return False

    def surveys(self) -> bool:
        """Return whether a method that can survey planes has to under these parameters."""
        return True

    @classmethod
    def denoising_in_words(cls, groups: Sequence[Self]) -> list[str]:
        """Return what else goes with the noise, to follow "images were"."""
        return []

    @classmethod
    def undenoised_in_words(cls, groups: Sequence[Self]) -> str | None:
        """Return a sentence on what was to be denoised, and could not be."""
        return None

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        """Return what a strength above 0 does, to follow "images were", or None if nothing."""
        return (
            "brightened non-linearly by curves chosen from each image's content at strength "
            f"{options.strength:g}"
        )

    @classmethod
    def exceptions_in_words(cls, groups: Sequence[Self]) -> str | None:
        """Return which pixels were left as they were, if any, to follow "except"."""
        return None

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self))

    def __len__(self) -> int:
        return len(fields(self))
