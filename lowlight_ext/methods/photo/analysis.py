"""Decides a photo's range, its one curve, and how noisy it is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.depth import unused_depth
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.colour import ColourAnalyser
from lowlight_ext.methods.messages import Experiment
from lowlight_ext.methods.photo.noise import CANDIDATES, measure_noise, spread_patches
from lowlight_ext.methods.photo.parameters import Exposure
from lowlight_ext.methods.photo.thumbnail import thumbnail
from lowlight_ext.networks import Photo
from lowlight_ext.noise.model import NoiseModel

_MOST_PATCHES = 1024
# Rounding to 8 bits and JPEG leave steps and blocks like noise of this deviation, even where
# they have left no noise to measure.
_STEPS_OF_8_BITS = 0.7 / 255
_LEAST_NOISE_OF_8_BITS = 0.45 / 255  # As the denoiser is told. More would cost clean detail.
# In good light the denoiser takes fine texture along with white noise, which looks like it. Holding
# it back by this share saves more of the texture than it leaves of the noise.
_KEPT_OF_WHITE_NOISE = 0.15
_VIDEO_BLACK, _VIDEO_WHITE = 16, 235


class PhotoAnalyser(ColourAnalyser):
    def __init__(self, experiment: Experiment, network: Photo) -> None:
        super().__init__(experiment, Exposure)
        self._network, self._largest = network, np.zeros(experiment.groups[-1].stop)
        self._patches: list[NDArray[Any]] = []

    def add(self, cell: Cell) -> None:
        super().add(cell)
        if cell.pixels.dtype != np.uint8:
            finite = np.isfinite(cell.pixels) if cell.pixels.dtype.kind == "f" else True
            self._largest = np.maximum(
                self._largest, cell.pixels.max((1, 2), initial=0, where=finite)
            )
        area = (cell.rows[1] - cell.rows[0]) * (cell.columns[1] - cell.columns[0])
        count = max(round(CANDIDATES * area), 4)
        patches = spread_patches(cell.pixels, count)
        usable = np.isfinite(patches).all(axis=(1, 2, 3))
        if cell.alpha is not None:
            usable &= (spread_patches(cell.alpha[None], count) > 0).mean(axis=(1, 2, 3)) > 0.9
        self._patches.append(patches[usable])
        if sum(map(len, self._patches)) > _MOST_PATCHES:
            self._patches = [np.concatenate(self._patches)[::2]]

    def decide(
        self, group: int, limits: Sequence[Range], seen: NDArray[Any]
    ) -> tuple[Sequence[Range], float, Exposure]:
        network, in_range, white = self._network, self.experiment.options.in_range, limits[0][1]
        channels = self.experiment.groups[group]
        levels = seen if in_range in ("auto", "dtype") else seen[:, :0]
        coarse = bool(levels.size)
        if self.experiment.dtype != np.uint8:
            with np.errstate(over="ignore", invalid="ignore"):
                levels = levels / white * 255
                coarse &= bool((abs(levels - levels.round()) < 0.01).all())
        largest = float(self._largest[channels].max())
        scale = 1.0 if coarse or not levels.size else unused_depth(seen, largest, white)
        noise = measure_noise(np.concatenate(self._patches)[:, channels], limits, scale)
        unit = float(np.mean(np.diff(limits))) / scale
        given = self._given_noise(channels, limits, seen)
        stated = noise.total * unit if given is None else given
        deviation = noise.for_denoiser() if given is None else min(given / unit, 1)
        if (
            in_range == "auto"
            and network.cells
            and levels.size
            and _is_video(levels, noise.for_denoiser() * 255)
        ):
            limits = [(white * _VIDEO_BLACK / 255, white * _VIDEO_WHITE / 255)] * len(limits)

        grey = len(seen) == 3 and bool((seen == seen[0]).all())
        visible = max(deviation, _STEPS_OF_8_BITS * coarse) if network.cells else None
        told = max(deviation, _LEAST_NOISE_OF_8_BITS * coarse)
        readings = self._readings(group, limits, scale, noise.for_meter())
        if readings is None:
            return (
                limits,
                stated,
                Exposure(1, scale, 1, 1, 1, grey, 1, 0, visible, given == 0, told),
            )
        curve = torch.cat([each.flatten() for each in network.curve(readings)])
        gain, red, green, blue, saturation, lift = curve.tolist()
        kept = _KEPT_OF_WHITE_NOISE * noise.whiteness / gain if network.cells else 0
        tones = gain, scale, red, green, blue, grey, saturation, lift
        return limits, stated, Exposure(*tones, visible, 1 if given == 0 else kept, told)

    def _given_noise(
        self, channels: slice, limits: Sequence[Range], seen: NDArray[Any]
    ) -> float | None:
        """Return the one deviation that the `noise` option amounts to, at the median level."""
        deviations = []
        for number, ((black, _), pixels) in enumerate(zip(limits, seen, strict=True)):
            if (given := self.experiment.options.noise_of(channels.start + number)) is None:
                return None
            level = float(np.median(pixels)) - black if pixels.size else 0
            deviations.append(NoiseModel(*given).deviation_at(level) / math.sqrt(len(limits)))
        return math.hypot(*deviations)

    def _readings(
        self, group: int, limits: Sequence[Range], scale: float, noise: float
    ) -> torch.Tensor | None:
        """Return the mean of what the meter reads in each sheet that is not all black."""
        network, readings, weights = self._network, [], []
        like = network.balance.weight
        for sheet in self.sheets[group].all():
            colours, visible = thumbnail(sheet, limits, scale, network.thumbnail_side, cropped=True)
            if mean := float(colours[:, visible].mean()):
                shown = slice(None) if visible.all() else torch.from_numpy(visible.ravel())
                pictures = like.new_tensor(colours[None])
                readings.append(network.read(pictures, like.new_tensor([noise / mean]), shown))
                weights.append(sheet.seen.mean())
        if not readings:
            return None
        return like.new_tensor([[each / sum(weights) for each in weights]]) @ torch.cat(readings)


def _is_video(levels: NDArray[Any], noise: float) -> bool:
    """Return whether C×P levels of 0 to 255 start at a video's black, and stay under its white."""
    if levels.shape[1] < 256 or np.mean(levels < _VIDEO_BLACK - 3) > 0.005:
        return False
    floors, top = np.percentile(levels, 0.5, axis=1), np.percentile(levels, 99.9)
    from_black = floors.min() <= _VIDEO_BLACK + 2 and floors.max() <= _VIDEO_BLACK + 6
    # A bright photo with faded blacks is told from a frame of video by where its white is.
    to_white = top <= _VIDEO_WHITE + 3 and (top >= _VIDEO_WHITE - 10 or levels.mean() < 70)
    return bool(from_black and to_white and top - floors.min() > 4 + 10 * noise)
