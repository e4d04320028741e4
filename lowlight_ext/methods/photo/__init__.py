"""A bounded denoiser where noise would show, then tones that follow each plane's survey."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import engine
from lowlight_ext.engine import transfer
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image.ranges import Range, dtype_white, gaps
from lowlight_ext.methods.colour import ColourMethod
from lowlight_ext.methods.messages import (
    Analyser,
    Experiment,
    Group,
    Needs,
    Removal,
    Restored,
    Window,
)
from lowlight_ext.methods.photo.analysis import PhotoAnalyser
from lowlight_ext.methods.photo.parameters import UNEVEN, Exposure
from lowlight_ext.methods.photo.passes import (
    Finish,
    curves_on_host,
    mixing_of,
    surroundings_on_host,
    toning,
)
from lowlight_ext.methods.photo.thumbnail import SURVEY_STRIDE, thumbnails_of
from lowlight_ext.networks import Photo, tones
from lowlight_ext.networks.photo_denoiser import Planes
from lowlight_ext.networks.unet import UNet
from lowlight_ext.noise.bound import Bound
from lowlight_ext.numeric import sent

_HOST = torch.device("cpu")


class Survey(NamedTuple):
    around: Tensor | None = None
    """The `surroundings` of the local tones."""
    present: Tensor | None = None
    """N×3×1: which colours are not 0 all over a plane."""


class Layers(NamedTuple):
    source: Tensor | Pixels
    window: Window
    survey: Survey
    planes: Planes | None = None
    removal: Removal = Removal()


class PhotoMethod(ColourMethod[Photo, Exposure, Layers]):
    name = Photo.architecture
    parameters = Exposure
    most_pixels = 2**25

    def __init__(self, network: Photo, device: torch.device) -> None:
        super().__init__(network, device)
        self._bound = engine.prepare(Bound(), device)
        # Its work is little, and every device is to give the same recipe.
        self._meter = copy.deepcopy(network.meter).to(_HOST)

    def needs(self, *, stacked: bool) -> Needs:
        return Needs(
            self.network.halo,
            self.network.alignment,
            tile_side=UNet.TILE,
            survey_strides=(SURVEY_STRIDE,),
        )

    def analyser(self, experiment: Experiment) -> Analyser:
        return PhotoAnalyser(experiment, self._meter)

    def sample(
        self, mosaic: NDArray[Any], alpha: NDArray[Any] | None, stride: int, group: Group[Exposure]
    ) -> Tensor:
        scale = group.parameters.scale
        return thumbnails_of(mosaic, alpha, group.ranges, scale, tones.THUMBNAIL)

    def survey(self, samples: list[Tensor], group: Group[Exposure]) -> Survey:
        exposure, thumbnails, around = group.parameters, samples[0], None
        if any(exposure.lift):
            around = surroundings_on_host(
                thumbnails, exposure.tones, panorama=bool(exposure.panorama)
            )
        return Survey(around, thumbnails.amax((2, 3))[..., None] > 0)

    def restore(self, window: Window, group: Group[Exposure]) -> Restored[Layers]:
        original = window.tile(window.pixels)
        missing = gaps(original)
        clipped: Tensor | int = 0
        fills_range = original.dtype.kind == "u" and set(group.ranges) == {
            (0, dtype_white(original.dtype))
        }
        if not fills_range or group.parameters.scale != 1:
            clipped = self.count_clipped(self.load(original, group), missing, group)
        layers = self.infer(transfer.lent(window.pixels, group.ranges, self.device), window, group)
        return Restored(original, layers, clipped, missing, removal=layers.removal)

    def infer(self, values: Tensor | Pixels, window: Window, group: Group[Exposure]) -> Layers:
        exposure, found = group.parameters, window.survey or Survey()
        denoises = group.options.denoise and exposure.denoises()
        if window.survey is None and (denoises or any(exposure.lift)):
            found = self.survey([self.sample(window.pixels, window.alpha, 1, group)], group)
        if not denoises:
            return Layers(values, window, found)
        told = sent(exposure.noise.told(), self.device).expand(len(values), -1, -1)
        planes, parts = self.network.denoiser.planes(values, told, exposure.scale), [Removal()]
        for number, limits in enumerate(exposure.limits):
            variances, changed = (each.chunk(3)[number] for each in planes)
            if not exposure.noise.lines[number].any():  # As in the colours of a grey photo.
                changed.zero_()
                continue
            bounded, report = self._bound(variances, changed, limits)
            changed.copy_(bounded)
            parts.append(Removal.of(report, window.core, None))
        squares, variance, *others = map(sum, zip(*parts, strict=True))
        removal = Removal(squares * exposure.denoising**2, variance / UNEVEN, *others)
        return Layers(values, window, found, planes, removal)

    def write(self, restored: Restored[Layers], group: Group[Exposure], out: Pixels) -> None:
        assert restored.layers is not None
        finish = self.finish(restored.layers, group)
        if finish.planes is None and finish.nodes is None and finish.scales == (1, 1):
            Pixels.of(restored.original, group.ranges).write_to(out, clamp=True)
        else:
            finish.write(out)

    def apply_curve(self, layers: Layers, group: Group[Exposure]) -> Tensor:
        finish = self.finish(layers, group)
        if isinstance(layers.source, Tensor):
            return finish.on(self.device).result()
        sides = (span.stop - span.start for span in finish.core)
        finish.write(out := Pixels.empty((len(layers.source), 3, *sides), np.float32))
        return torch.from_numpy(out.array)

    def finish(self, layers: Layers, group: Group[Exposure]) -> Finish:
        exposure, options, window = group.parameters, group.options, layers.window
        mixing = mixing_of(options.denoise * exposure.denoising, layers.survey.present, _HOST)
        (top, left), (rows, columns) = window.corner, window.core
        finish = Finish(
            layers.source,
            layers.planes if options.denoise else None,
            mixing.expand(len(layers.source), 3, 3),
            None,
            window.core,
            (top + rows.start, left + columns.start, *window.plane_shape),
            (exposure.scale, exposure.scale ** (min(options.strength, 1) - 1)),
        )
        if exposure.keeps_tones(options):
            return finish
        given = exposure.tones, exposure.steepest, layers.survey.around
        return finish._replace(**toning(*given, options, curves_on_host))

    def as_seen(self, values: Tensor, group: Group[Exposure]) -> Tensor:
        return values.clamp(0, 1 / group.parameters.scale)

    def unclipped(self, group: Group[Exposure]) -> Range:
        lowest, highest = super().unclipped(group)
        return lowest, highest / group.parameters.scale
