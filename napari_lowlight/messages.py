"""What the widgets hand to background work, and get back. Nothing here touches napari or torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

if TYPE_CHECKING:
    from lowlight_ext import Recipe


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]
    """Those of `analyze`, but for the channel axis."""
    channel_axis: int | Literal["auto"] | None
    device: str
    recipe: Path | None
    together: bool
    removed: bool
    """Whether to show what the denoiser takes away."""

    @property
    def adjustable(self) -> dict[str, float]:
        """The options that change without a new analysis, and without the networks."""
        return {} if self.recipe else {name: self.options[name] for name in ("strength", "denoise")}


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
    """What was done, for the widget to show. The plot is of one of the layers."""

    groups: str
    """Which layers belong together, and the model that each group got."""
    removal: str
    """How much denoising took from the layer of the plot, if that was measured."""
    methods: str
    call: str
    recipe: "Recipe | None"
    """For all the layers, if one can serve them."""
    name: str
    limits: tuple[float, float]
    histogram: NDArray[Any]
    curve: tuple[NDArray[Any], NDArray[Any]]
    """Denoised input against result, both from 0 to 1."""


@dataclass(frozen=True)
class Result:
    levels: list[Any]
    corner: tuple[int, ...]
    """Of the result, in the source's pixels."""
    limits: tuple[float, float]
    """Between which it is to be shown."""
    metadata: dict[str, Any] = field(default_factory=dict)
    exponents: NDArray[Any] | None = None
    removed: "Result | None" = None


@dataclass(frozen=True)
class Trained:
    message: str
    weights: Path | None
    picture: bytes
    """A PNG of before and after."""


Outcome = tuple[list[Result], Summary]
