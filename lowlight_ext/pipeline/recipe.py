"""The outcome of an analysis, which fixes how images are enhanced. docs/formats.md has its file."""

import json
import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lowlight_ext.networks import ARCHITECTURES
from lowlight_ext.networks.photo import COLOURS
from lowlight_ext.pipeline.options import Options, Range
from lowlight_ext.version import __version__

FORMAT_VERSION = 1
_LARGEST_FILE = 2**24
# The least and most that each number of a model's curve can be.
_CURVE_LIMITS: dict[str, dict[str, Range]] = {
    "photo": {"gain": (1, 1e6), "scale": (1, 1e6), "grey": (0, 1)}
    | dict.fromkeys(COLOURS, (0.01, 100)),
    "fluorescence": {"exponent": (0.01, 10), "toe": (1e-6, 1)},
}


@dataclass(frozen=True)
class Recipe:
    """What `analyze` decided. Pass it as ``enhance(image, recipe=recipe)``.

    Attributes
    ----------
    options
        The model's name or path, and the other options that the analysis was given.
    architecture, model_hash
        Of the weights. A recipe applies with these weights only.
    input_dtype
        Of the analysed images.
    colour
        Whether the channels are red, green and blue, which share a curve.
    ranges
        For each channel, the input values that become black and white.
    noise
        For each channel, the standard deviation of its background, or 0 if it was not measured.
    curves
        For each channel, or for all of a colour image. Empty for `selfennet` and `polynet`,
        which choose their curves from each image's content.
    clipped
        The share of the analysed sample that lies beyond the ranges.
    version
        Of lowlight-ext.
    """

    options: Options
    architecture: str
    model_hash: str
    input_dtype: str
    colour: bool
    ranges: tuple[Range, ...]
    noise: tuple[float, ...]
    curves: tuple[dict[str, float], ...]
    clipped: float
    version: str = __version__

    @property
    def model(self) -> str:
        """The model's name, or the path of its weights."""
        return self.options.model

    def record(self, clipped: float | None = None) -> dict[str, Any]:
        """Return a record of the processing to keep with a result. It names no folder.

        `clipped` is the share counted in that result, where the default is the analysed sample's.
        """
        record = self._as_json()
        record["options"]["model"] = Path(self.model).name
        return record if clipped is None else record | {"clipped": clipped}

    def methods(self) -> str:
        """Word the processing as a sentence for a methods section."""
        options = self.options
        steps = []
        if options.denoise and self.architecture != "polynet":
            steps.append("denoised")
        if options.strength or not options.preserve_range:
            spans = dict.fromkeys(self.ranges) if self.colour else self.ranges
            limits = ", ".join(f"{black:.6g} to {white:.6g}" for black, white in spans)
            steps.append(f"scaled from the range{'s' * (len(spans) > 1)} {limits}")
        if options.strength:
            steps.append(f"brightened non-linearly {self._curve_in_words()}")
        done = " and ".join(filter(None, [", ".join(steps[:-1]), *steps[-1:]])) or "left unchanged"
        return (
            f"For display, images were {done}, using lowlight-ext {self.version} "
            f"({self.architecture} model, weights {self.model_hash[:12]}), which clipped "
            f"{self.clipped:.2%} of the pixels analysed."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe as JSON. The file appears whole or not at all."""
        target = Path(path)
        with tempfile.TemporaryDirectory(prefix=".lowlight-partial-", dir=target.parent) as folder:
            partial = Path(folder, target.name)
            partial.write_text(json.dumps(self._as_json(), indent=2) + "\n")
            partial.replace(target)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a saved recipe, or a record of processing."""
        with Path(path).open("rb") as file:
            content = file.read(_LARGEST_FILE)
        try:
            return cls.from_record(json.loads(content))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"recipe: {path} is not a usable recipe file: {error}") from error

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        """Rebuild the recipe from the record in a result's metadata."""
        try:
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError(f"format {record['format_version']} needs a newer lowlight-ext")
            recipe = cls(
                Options.checked(**record["options"]),
                str(record["architecture"]),
                str(record["model_hash"]),
                str(record["input_dtype"]),
                bool(record["colour"]),
                tuple((float(black), float(white)) for black, white in record["ranges"]),
                tuple(float(noise) for noise in record["noise"]),
                tuple({k: float(v) for k, v in curve.items()} for curve in record["curves"]),
                float(record["clipped"]),
                str(record["version"]),
            )
        except KeyError as error:
            raise ValueError(f"it has no {error}") from error
        except (TypeError, AttributeError) as error:
            raise ValueError(f"it is malformed: {error}") from error
        recipe._check()
        return recipe

    def _check(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"its architecture '{self.architecture}' is unknown")
        Options.checked(in_range=self.ranges, dtype=self.input_dtype)
        channels = len(self.ranges)
        counts = (3, 1) if self.colour else (channels, channels)
        if (channels, len(self.curves)) != counts or len(self.noise) != channels:
            raise ValueError("its ranges, noise and curves do not cover the same channels")
        if not all(0 <= noise < math.inf for noise in self.noise):
            raise ValueError("its noise is out of bounds")
        limits = _CURVE_LIMITS.get(self.architecture, {})
        for curve in self.curves:
            for name, (least, most) in limits.items():
                if not least <= curve.get(name, math.nan) <= most:
                    raise ValueError(f"its {name} must be from {least:g} to {most:g}")

    def _as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}))

    def _curve_in_words(self) -> str:
        strength = self.options.strength
        if self.architecture == "fluorescence":
            exponents = ", ".join(f"{curve['exponent'] ** strength:.2f}" for curve in self.curves)
            return f"by a power curve (gamma {exponents}, linear near black)"
        if self.architecture == "photo":
            stops = ", ".join(f"{math.log2(curve['gain']):.1f}" for curve in self.curves)
            return f"by {stops} stops of exposure and a per-pixel exponent at strength {strength:g}"
        return f"by curves chosen from each image's content at strength {strength:g}"
