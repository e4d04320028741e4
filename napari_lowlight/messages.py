"""What the widgets hand to background work, and get back. Nothing here touches napari or torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class Settings:
    model: str
    strength: float
    denoise: float
    channel_axis: int | Literal["auto"] | None
    in_range: str | tuple[float, float]
    device: str
    recipe: Path | None

    @property
    def adjustable(self) -> dict[str, float]:
        """The options that change without a new analysis, and without the networks."""
        return {"strength": self.strength}

    @property
    def options(self) -> dict[str, Any]:
        """Those of `analyze`."""
        return {
            "model": self.model,
            "in_range": self.in_range,
            "denoise": self.denoise,
            **self.adjustable,
        }


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A layer, as it was when the work began."""

    levels: list[Any]
    """Its pixels, finest first."""
    attributes: dict[str, Any]
    point: tuple[int, ...]
    """The position of the sliders, on each axis but that of RGB."""


@dataclass(frozen=True)
class Summary:
    """What was done, for the widget to show."""

    methods: str
    call: str
    limits: tuple[float, float]
    histogram: NDArray[Any]
    curve: tuple[NDArray[Any], NDArray[Any]]
    """Denoised input against result, both from 0 to 1."""


@dataclass(frozen=True)
class Result:
    levels: list[Any]
    corner: tuple[int, ...]
    """Of the result, in the source's pixels."""
    white: float
    summary: Summary
    metadata: dict[str, Any] = field(default_factory=dict)
    exponents: NDArray[Any] | None = None
