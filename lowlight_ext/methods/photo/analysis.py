"""Decides a photo's range, its noise and its tones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import engine, numeric
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.depth import is_coarse, unused_depth
from lowlight_ext.image.ranges import Range, normalise
from lowlight_ext.methods import estimators
from lowlight_ext.methods.colour import ColourAnalyser
from lowlight_ext.methods.estimators import Estimators
from lowlight_ext.methods.messages import Experiment
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.methods.photo.parameters import Exposure
from lowlight_ext.methods.photo.thumbnail import thumbnail
from lowlight_ext.methods.sheets import is_cut_out
from lowlight_ext.networks import tones
from lowlight_ext.networks.estimator import CONTEXT
from lowlight_ext.networks.meter import Meter
from lowlight_ext.noise import colour
from lowlight_ext.noise.colour import PhotoNoise
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.patches import flattest_patches
from lowlight_ext.numeric import Value

# Of a photo, of a set, and at least from each cell. More cost time, and hardly change the fit.
PATCHES, _MOST_PATCHES, _FEWEST = 32, 96, 2
# Lifted noise of the first deviation does not show, and stays. From the second on, all of it goes.
_VISIBLE_NOISE = (1.4 / 255, 2.2 / 255)
LEVELS_STEP = 7  # So few of the pixels that were seen stand for their levels.
_MEDIAN = 31  # Its place among the quantiles.
_SLOTS = (4, 16, 32, 40, 48, 64, _MOST_PATCHES)  # For patches, so that few tapes serve all photos.
_ROUNDING = 0.15 / 255**2  # The most variance that rounding to 8 bits is measured to have.
_OF_VIDEO = 0.27 / 255**2  # The same for video, which is rounded again on its way to RGB.


class Measures(NamedTuple):
    scale: Value
    """By which the photo falls short of its range, as it has fewer bits."""
    step: Value
    """Between its levels. Like the noise, it is for scaled values from 0 to 1."""
    noise: PhotoNoise
    levels: Value
    """Their `quantiles`."""
    variances: Value
    """Of each plane's noise, at the median."""
    grey: Value

    @property
    def median(self) -> Value:
        return self.levels[_MEDIAN, None]


def quantiles(levels: Value) -> Value:
    shares = numeric.like(levels, (np.arange(2 * _MEDIAN + 1) + 0.5) / (2 * _MEDIAN + 1))
    return numeric.taken(numeric.ordered(levels), shares * numeric.length(levels))


def noise_in(
    patches: Tensor, present: Tensor, levels: Tensor, *, networks: Estimators, grey: Value
) -> tuple[Tensor, ...]:
    """Return the fields of a `PhotoNoise`, and the `Measures.variances`."""
    noise = colour.measure(*networks, patches, present, grey)
    return *noise, noise.at(levels[_MEDIAN, None])[:, 0]


_noise_in = engine.Recorded(noise_in)


def depth_of(seen: Value, largest: Value, white: float, step: float) -> tuple[Value, Value]:
    """Return the `Measures.scale` and `Measures.step`, given the step of the dtype."""
    scale = unused_depth(seen, largest, white)
    return scale, numeric.where(is_coarse(seen, white), 1 / 255, step * scale)


class MeasuringAnalyser(ColourAnalyser):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment, Parameters)
        self._largest = np.zeros(experiment.groups[-1].stop)
        self._patches = [
            [np.empty((0, g.stop - g.start, CONTEXT, CONTEXT), np.uint8)] for g in experiment.groups
        ]

    def add(self, cell: Cell) -> None:
        super().add(cell)
        if cell.pixels.dtype != np.uint8:
            finite = np.isfinite(cell.pixels) if cell.pixels.dtype.kind == "f" else True
            self._largest = np.maximum(
                self._largest, cell.pixels.max((1, 2), initial=0, where=finite)
            )
        count = max(-(-PATCHES // (cell.total * self.experiment.count)), _FEWEST)
        opaque = None if cell.alpha is None or not is_cut_out(cell.alpha > 0) else cell.alpha > 0
        for channels, patches in zip(self.experiment.groups, self._patches, strict=True):
            patches.append(flattest_patches(cell.pixels[channels], opaque, count))

    def measures(self, group: int, limits: Sequence[Range], seen: NDArray[Any]) -> Measures:
        experiment, (black, white) = self.experiment, limits[0]
        scale, step = 1.0, (experiment.dtype.kind != "f") / (white - black)
        if experiment.options.in_range in ("auto", "dtype") and experiment.dtype != np.uint8:
            largest = float(self._largest[experiment.groups[group]].max())
            scale, step = map(float, depth_of(seen, largest, white, step))

        def scaled(pixels: NDArray[Any]) -> NDArray[np.float32]:
            return (normalise(pixels, limits) * np.float32(scale)).clip(0, 1)

        patches = scaled(np.concatenate(self._patches[group]))
        if len(patches) > _MOST_PATCHES:
            order = np.argsort(patches.sum(axis=(1, 2, 3), dtype=float), kind="stable")
            patches = patches[order[np.linspace(0, len(order) - 1, _MOST_PATCHES).astype(int)]]
        levels = scaled(seen[None, :, None, ::LEVELS_STEP]).mean(axis=1).ravel()
        levels, noise = quantiles(levels if levels.size else np.zeros(1)), PhotoNoise()
        variances = np.zeros(3)
        if len(patches):
            slots = np.arange(next(each for each in _SLOTS if each >= len(patches)))
            given = patches.take(slots, 0, mode="clip"), slots < len(patches), levels
            grey = bool((patches == patches[:, :1]).all())
            found = _noise_in(*given, networks=estimators.prepared(), grey=grey)
            lines, spectra, variances = (each.astype(float) for each in found)
            noise = PhotoNoise(lines, spectra.round(4))
        return Measures(scale, step, noise, levels, variances, bool((seen == seen[:1]).all()))

    def told(
        self, group: int, limits: Sequence[Range], found: Measures
    ) -> tuple[PhotoNoise, float]:
        """Return the noise that is to go, and its deviation at the median, in the input's units."""
        first, unit = (
            self.experiment.groups[group].start,
            float(np.mean(np.diff(limits))) / found.scale,
        )
        given = [self.experiment.options.noise_of(first + number) for number in range(len(limits))]
        measured = found.variances
        if given[0] is None:
            return found.noise, float(np.sqrt(measured.mean())) * unit
        level = float(found.median[0]) * unit
        deviation = float(
            np.hypot.reduce([NoiseModel(*x).deviation_at(level) for x in given if x], initial=0)
        )
        deviation /= len(given) ** 0.5
        # How the noise is shared among the planes is half measured. Grey has only the first.
        shares = measured / measured.mean() if measured.any() else np.ones(3)
        shares = np.array([3, 0, 0]) if found.grey else (shares + 1) / 2
        lines = np.outer(shares * min(deviation / unit, 1) ** 2, [1, 0, 0])
        return found.noise._replace(lines=lines), deviation

    def thumbnails(
        self, group: int, limits: Sequence[Range], scale: float, side: int
    ) -> list[tuple[NDArray[np.float32], NDArray[np.bool_], float]]:
        """Return a `thumbnail` of each sheet that is not all black, with its weight."""
        found = [
            (*thumbnail(sheet, limits, scale, side, cropped=True), float(sheet.seen.mean()))
            for sheet in self.sheets[group].all()
        ]
        return [each for each in found if each[0].any()]


class PhotoAnalyser(MeasuringAnalyser):
    def __init__(self, experiment: Experiment, meter: Meter) -> None:
        super().__init__(experiment)
        self._meter = meter

    def decide(
        self, group: int, limits: Sequence[Range], seen: NDArray[Any]
    ) -> tuple[Sequence[Range], float, Exposure]:
        found, pictures, weights = self.measures(group, limits, seen), None, None
        if sheets := self.thumbnails(group, limits, found.scale, tones.THUMBNAIL):
            pictures, _, weights = zip(*sheets, strict=True)
        noise, deviation = self.told(group, limits, found)
        given = found.step, found.levels, found.variances, found.noise.spectra, noise.lines
        run = _choose if len(sheets) == 1 else _choose.in_torch
        *chosen, steepest, denoising = run(pictures, weights, *given, meter=self._meter)
        numbers = {
            **{
                name: each[0].squeeze().tolist()
                for name, each in zip(tones.Tones._fields, chosen, strict=True)
            },
            "steepest": steepest.item(),
            "scale": found.scale,
            "panorama": self.experiment.panorama,
            "denoising": float(denoising),
            "variances": noise.lines.ravel().tolist(),
            "spectra": noise.spectra.ravel().tolist(),
        }
        return limits, deviation, Exposure(**numbers)


def choose(
    pictures: Tensor | None,
    weights: Tensor | None,
    step: Tensor,
    levels: Tensor,
    variances: Tensor,
    spectra: Tensor,
    told: Tensor,
    *,
    meter: Meter,
) -> tuple[Tensor, ...]:
    """Return the `Tones` for some thumbnails, their steepest slope, and the share of denoising.

    It also takes some `Measures`, and the lines of the noise that is to go.
    """
    dither, chosen = _dither(variances, spectra).view(1, 1), tones.neutral(levels)
    if pictures is not None and weights is not None:
        readings = meter(pictures, dither.expand(len(pictures), 1))
        chosen = meter.tones(weights[None] / weights.sum() @ readings)
    steepest = tones.steepest(step, dither).clamp_min(1)
    curve = tones.curves(chosen, steepest, None)[0, 0].flatten()
    return *chosen, steepest, _denoising(levels, PhotoNoise(told), curve)


_choose = engine.Recorded(choose)


def _dither(variances: Tensor, spectra: Tensor) -> Tensor:
    """Return the deviation of the fine noise beyond rounding. JPEG's own errors are coarser."""
    fine = spectra.reshape(3, 4, 4)[:, 2:, 2:].mean((1, 2))
    variance = (fine * variances).mean()
    # A faint excess may be a video's rounding, and a strong one counts in full.
    return (variance - _ROUNDING).minimum(2 * (variance - _OF_VIDEO)).relu().sqrt()


def _denoising(levels: Tensor, noise: PhotoNoise, curve: Tensor) -> Value:
    """Return how much of the denoiser's work is wanted: the same all over, so no edge shows."""
    own = tones.node_levels(curve)[1:]
    slopes = numeric.interp(levels, own, curve[1:] / own)
    return numeric.interp((noise.at(levels) * slopes**2).mean().sqrt(), _VISIBLE_NOISE, (0, 1))
