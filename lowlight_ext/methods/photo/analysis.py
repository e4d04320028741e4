"""Decides a photo's range, its noise and its tones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.depth import is_coarse, unused_depth
from lowlight_ext.image.ranges import Range, normalise
from lowlight_ext.methods.colour import ColourAnalyser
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

# Of a photo, of a set, and at least from each cell. More cost time, and hardly change the fit.
_PATCHES, _MOST_PATCHES, _FEWEST = 32, 96, 2
# Lifted noise of the first deviation does not show, and stays. From the second on, all of it goes.
_VISIBLE_NOISE = (1.4 / 255, 2.2 / 255)
_ROUNDING = 0.15 / 255**2  # The most variance that rounding to 8 bits is measured to have.


class Measures(NamedTuple):
    scale: float
    """By which the photo falls short of its range, as it has fewer bits."""
    step: float
    """Between its levels. Like the noise, it is for scaled values from 0 to 1."""
    noise: PhotoNoise
    levels: NDArray[np.float32]
    """Some of them, in order."""
    grey: bool

    @property
    def median(self) -> NDArray[np.float32]:
        return self.levels[len(self.levels) // 2, None]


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
        count = max(-(-_PATCHES // (cell.total * self.experiment.count)), _FEWEST)
        opaque = None if cell.alpha is None or not is_cut_out(cell.alpha > 0) else cell.alpha > 0
        for channels, patches in zip(self.experiment.groups, self._patches, strict=True):
            patches.append(colour.flattest_patches(cell.pixels[channels], opaque, count))

    def measures(self, group: int, limits: Sequence[Range], seen: NDArray[Any]) -> Measures:
        experiment, (black, white) = self.experiment, limits[0]
        scale, step = 1.0, (experiment.dtype.kind != "f") / (white - black)
        if experiment.options.in_range in ("auto", "dtype") and experiment.dtype != np.uint8:
            scale = unused_depth(seen, float(self._largest[experiment.groups[group]].max()), white)
            step = 1 / 255 if is_coarse(seen, white) else step * scale

        def scaled(pixels: NDArray[Any]) -> NDArray[np.float32]:
            return (normalise(pixels, limits) * np.float32(scale)).clip(0, 1)

        patches = scaled(np.concatenate(self._patches[group]))
        if len(patches) > _MOST_PATCHES:
            order = np.argsort(patches.sum(axis=(1, 2, 3), dtype=float), kind="stable")
            patches = patches[order[np.linspace(0, len(order) - 1, _MOST_PATCHES).astype(int)]]
        levels = np.sort(scaled(seen[None, :, None, ::7]).mean(axis=1).ravel())
        levels = levels if levels.size else np.zeros(1, np.float32)
        return Measures(
            scale, step, colour.measure(patches), levels, bool((seen == seen[:1]).all())
        )

    def told(
        self, group: int, limits: Sequence[Range], found: Measures
    ) -> tuple[PhotoNoise, float]:
        """Return the noise that is to go, and its deviation at the median, in the input's units."""
        first, unit = (
            self.experiment.groups[group].start,
            float(np.mean(np.diff(limits))) / found.scale,
        )
        given = [self.experiment.options.noise_of(first + number) for number in range(len(limits))]
        measured = found.noise.at(found.median)[:, 0]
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
        found, like = self.measures(group, limits, seen), self._meter.first.weight
        dither = like.new_tensor([[_dither(found)]])
        if sheets := self.thumbnails(group, limits, found.scale, tones.THUMBNAIL):
            pictures, _, weights = (like.new_tensor(np.array(x)) for x in zip(*sheets, strict=True))
            readings = self._meter(pictures, dither.expand(len(sheets), 1))
            chosen = self._meter.tones(weights[None] / weights.sum() @ readings)
        else:
            chosen = tones.neutral(like)
        steepest = tones.steepest(found.step, dither).clamp_min(1)
        noise, deviation = self.told(group, limits, found)
        numbers = {
            **{name: each[0].squeeze().tolist() for name, each in chosen._asdict().items()},
            "steepest": float(steepest),
            "scale": found.scale,
            "panorama": self.experiment.panorama,
            "denoising": _denoising(found.levels, noise, tones.curves(chosen, steepest, None)),
            "variances": noise.lines.ravel().tolist(),
            "spectra": noise.spectra.ravel().tolist(),
        }
        return limits, deviation, Exposure(**numbers)


def _dither(found: Measures) -> float:
    """Return the deviation of the fine noise beyond rounding. JPEG's own errors are coarser."""
    fine = found.noise.spectra.reshape(3, 4, 4)[:, 2:, 2:].mean(axis=(1, 2))
    variance = (fine * found.noise.at(found.median)[:, 0]).mean()
    return max(variance - _ROUNDING, 0) ** 0.5


def _denoising(levels: NDArray[np.float32], noise: PhotoNoise, nodes: Tensor) -> float:
    """Return how much of the denoiser's work is wanted: the same all over, so no edge shows."""
    curve = nodes[0, 0].flatten().cpu()
    own = tones.node_levels(curve).numpy()
    levels = levels[:: len(levels) // 64 + 1]
    slopes = np.interp(levels, own[1:], curve[1:].numpy() / own[1:])
    shown = np.sqrt(np.mean(noise.at(levels) * slopes**2))
    return float(np.interp(shown, _VISIBLE_NOISE, (0, 1)))
