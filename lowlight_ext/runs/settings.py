"""What the user asked for, for all the files of a run."""

import functools
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from lowlight_ext import catalogue
from lowlight_ext.engine import choose_device
from lowlight_ext.formats.document import Document, Series
from lowlight_ext.image.axes import Layout
from lowlight_ext.methods import load_method
from lowlight_ext.options import Options, TileSize
from lowlight_ext.pipeline.fit import method_for
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.channels import channel_of

# Any other option is digested only where it is set, so that a new one ends no resuming.
_ALWAYS_DIGESTED = {"model", "channel_axis", "in_range", "strength", "denoise", "preserve_range"}
_ALWAYS_DIGESTED |= {"dtype", "stack_axis", "shadows"}


class Settled(NamedTuple):
    """A series whose axes and channels are known."""

    series: Series
    layout: Layout
    channels: tuple[str, ...]
    """A name for each, which is empty if there is none."""


@dataclass(frozen=True)
class Settings:
    """With a `recipe`, `options` are its own but for the channel axis that the user gave."""

    options: Options
    recipe: Recipe | None = None
    axes: str | None = None
    channel_pattern: re.Pattern[str] | None = None
    tile_size: TileSize = "auto"
    device: str = "auto"
    metadata: bool = True

    @property
    def chosen_device(self) -> torch.device:
        return choose_device(self.device)

    def check_weights(self) -> None:
        """What would fail for every file fails now."""
        device = self.chosen_device
        if self.recipe:
            method_for(self.recipe, device)
        elif self.options.model != "auto":
            load_method(self.options.model, device)

    def settle(self, path: Path, document: Document) -> list[Settled]:
        # ImageJ's labels are captions of planes, which mostly differ from file to file.
        named = document.kind != "imagej"
        return [self._settled(path, series, named=named) for series in document.series]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Digest what was asked for. Weights may move, so they are compared by their hash."""
        options = replace(self.options, model="auto" if self.options.model == "auto" else "")
        asked = {
            name: value
            for name, value in asdict(options).items()
            if name in _ALWAYS_DIGESTED or value != getattr(Options(), name)
        }
        pattern = self.channel_pattern and self.channel_pattern.pattern
        given = self.recipe and (self.recipe.ranges, self.recipe.channel_names)
        axes = self.axes and self.axes.upper()
        bare = () if self.metadata else ("no metadata",)
        return fingerprints.of_values(asked, axes, pattern, given, *bare)

    def has_weights_of(self, earlier: Recipe) -> bool:
        if self.recipe:
            return earlier.model_hash == self.recipe.model_hash
        model = earlier.architecture if self.options.model == "auto" else self.options.model
        # A run goes on with what its model's name meant then, also if newer weights have shipped.
        if earlier.model == model and catalogue.by_hash(model, earlier.model_hash):
            return True
        return earlier.model_hash == load_method(model, self.chosen_device).network.digest

    def _settled(self, path: Path, stored: Series, *, named: bool) -> Settled:
        channel_axis = self.options.channel_axis
        # A recipe's channel axis stands in only where the file does not name its own.
        if self.recipe and channel_axis == "auto" and "Q" in stored.axes and not self.axes:
            channel_axis = self.recipe.options.channel_axis
        series, layout = stored.with_axes(self.axes, channel_axis)
        if layout.channels == 1:
            return Settled(series, layout, (channel_of(path, stored, self.channel_pattern),))
        names = series.channel_names if named and not layout.colour else ()
        return Settled(series, layout, (*names, *[""] * layout.channels)[: layout.channels])
