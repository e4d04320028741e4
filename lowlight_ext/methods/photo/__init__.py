"""One curve for a photo, local tones from each plane's survey, and a denoiser where noise shows."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import kernels
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, dtype_white, fill_gaps, gaps
from lowlight_ext.methods.colour import ColourMethod, as_rgb
from lowlight_ext.methods.messages import Analyser, Experiment, Group, Needs, Restored, Window
from lowlight_ext.methods.photo import passes
from lowlight_ext.methods.photo.analysis import PhotoAnalyser
from lowlight_ext.methods.photo.parameters import Exposure
from lowlight_ext.methods.photo.survey import Survey, denoising_at, survey
from lowlight_ext.methods.photo.thumbnail import thumbnail
from lowlight_ext.methods.sheets import sample_cell
from lowlight_ext.networks import Photo
from lowlight_ext.networks.base import crop
from lowlight_ext.networks.lift import tone_nodes
from lowlight_ext.networks.photo import CHANGES
from lowlight_ext.ops.arguments import Place

_SURVEY_STRIDE = 8  # At which planes of up to 6144 pixels a side are seen whole.


class Layers(NamedTuple):
    source: passes.Unfinished
    survey: Survey
    place: Place
    """Of the tile in its plane."""


class PhotoMethod(ColourMethod[Photo, Exposure, Layers]):
    name = Photo.architecture
    parameters = Exposure
    most_pixels = 2**25

    def needs(self, *, stacked: bool) -> Needs:
        return Needs(self.network.halo, self.network.alignment, survey_strides=(_SURVEY_STRIDE,))

    def analyser(self, experiment: Experiment) -> Analyser:
        return PhotoAnalyser(experiment, self.network)

    def sample(
        self, mosaic: NDArray[Any], alpha: NDArray[Any] | None, stride: int, group: Group[Exposure]
    ) -> Tensor:
        side, scale, thumbnails = self.network.thumbnail_side, group.parameters.scale, []
        for number, plane in enumerate(mosaic):
            whole = Cell(plane, (0, 1), (0, 1), None if alpha is None else alpha[number, 0])
            thumbnails.append(thumbnail(sample_cell(whole)[0], group.ranges, scale, side)[0])
        return torch.from_numpy(np.stack(thumbnails)).to(self.device)

    def survey(self, samples: list[Tensor], group: Group[Exposure]) -> Survey:
        return survey(self.network, samples[0], group.parameters, group.options)

    def restore(self, window: Window, group: Group[Exposure]) -> Restored[Layers]:
        options, original = group.options, window.tile(window.pixels)
        if not ((options.strength or options.denoise) and kernels.are_faster_on(self.device)):
            return super().restore(window, group)
        missing, clipped = gaps(original), 0
        fills_range = original.dtype.kind == "u" and set(group.ranges) == {
            (0, dtype_white(original.dtype))
        }
        if not fills_range or group.parameters.scale != 1:
            clipped = self.count_clipped(self.load(original, group), missing, group)
        pixels = Pixels.of(fill_gaps(window.pixels), group.ranges)
        return Restored(original, self._layers(pixels, window, group), clipped, missing)

    def infer(self, values: Tensor, window: Window, group: Group[Exposure]) -> Layers:
        return self._layers(as_rgb(values), window, group)

    def write(self, restored: Restored[Layers], group: Group[Exposure], out: Pixels) -> None:
        layers = restored.layers
        if layers is None or not (group.options.strength or group.options.denoise):
            super().write(restored, group, out)
        elif _changes_nothing(layers, group):
            Pixels.of(restored.original, group.ranges).write_to(out, clamp=True)
        else:
            passes.write(layers.source, self.tones(layers, group), out)

    def apply_curve(self, layers: Layers, group: Group[Exposure]) -> Tensor:
        source = layers.source
        if _changes_nothing(layers, group):
            values = source.values
            return crop(
                values if isinstance(values, Tensor) else values.values(), source.core
            ).clamp(0, 1)
        return passes.finish(source, self.tones(layers, group))

    def as_seen(self, values: Tensor, group: Group[Exposure]) -> Tensor:
        return values.clamp(0, 1 / group.parameters.scale)

    def unclipped(self, group: Group[Exposure]) -> Range:
        lowest, highest = super().unclipped(group)
        return lowest, highest / group.parameters.scale

    def _layers(self, pixels: Tensor | Pixels, window: Window, group: Group[Exposure]) -> Layers:
        found = window.survey or Survey()
        if window.survey is None and _needs_survey(group):
            found = self.survey([self.sample(window.pixels, window.alpha, 1, group)], group)
        (top, left), (rows, columns) = window.corner, window.core
        place = top + rows.start, left + columns.start, *window.plane_shape
        # Without local tones, the denoiser's exponents are a part of the curve.
        exposure = group.parameters
        wanted = bool(group.options.denoise) and exposure.denoises()
        wanted |= not self.network.cells and exposure.may_show_noise()
        if wanted and found.denoising is not None:
            shape = -(-(rows.stop - rows.start) // 2), -(-(columns.stop - columns.start) // 2)
            wanted = bool(denoising_at(found.denoising, place, shape).any())
        if not wanted:
            return Layers(passes.Unfinished(pixels, window.core), found, place)
        return Layers(self.denoised(pixels, window, exposure, found), found, place)

    def denoised(
        self, pixels: Tensor | Pixels, window: Window, exposure: Exposure, found: Survey
    ) -> passes.Unfinished:
        # The convolutions repeat the border, which would make its noise look like structure.
        rim = self.network.alignment * (min(pixels.shape[2:]) > self.network.alignment)
        blocks = passes.to_blocks(self.network, pixels, rim, exposure)
        outputs = self.network.network(blocks)
        if exposure.grey:
            passes.keep_grey(blocks, outputs)
        if found.empty is not None:
            outputs[:, :CHANGES] *= ~found.empty.repeat_interleave(4, dim=1)[:, :, None, None]
        if found.denoising is not None:
            place = window.corner[0] - rim, window.corner[1] - rim, *window.plane_shape
            outputs *= denoising_at(found.denoising, place, outputs.shape[2:])
        rows, columns = (slice(span.start + rim, span.stop + rim) for span in window.core)
        return passes.Unfinished(blocks, (rows, columns), outputs)

    def tones(self, layers: Layers, group: Group[Exposure]) -> passes.Tones:
        exposure, options, found = group.parameters, group.options, layers.survey
        # Below 1, strength takes a share of the stops; above, each 1 adds two stops.
        share = min(options.strength, 1)
        gain = exposure.gain**share * 4 ** min(options.strength - share, 8)
        ones = torch.ones(len(layers.source.values), dtype=torch.float32, device=self.device)
        lifts = None if found.lifts is None else found.lifts * (share * options.shadows)
        grid = tone_nodes(gain * ones, exposure.saturation**share * ones, lifts)
        if found.empty is not None:  # Less saturation would put signal there.
            least = found.empty.any(dim=1)[:, None, None, None].float()
            grid[:, grid.shape[1] // 2 :].clamp_(min=least)
        seen_gain = self.network.denoiser_gain(exposure.gain, exposure.noise)
        of_changes, of_exponents = map(float, self.network.weights_of_outputs(seen_gain * ones[0]))
        of_exponents *= share * (options.denoise if self.network.cells else 1)
        return passes.Tones(
            grid,
            layers.place,
            (exposure.scale, exposure.scale ** (share - 1)),
            [exponent**share for exponent in exposure.exponents],
            seen_gain,
            (of_changes * options.denoise * (1 - exposure.kept), of_exponents),
        )


def _needs_survey(group: Group[Exposure]) -> bool:
    """But for the denoiser, it only lifts, and keeps less saturation out of empty colours."""
    exposure = group.parameters
    used = group.options.denoise or exposure.lift or exposure.saturation < 1
    return bool(exposure.surveys() and used)


def _changes_nothing(layers: Layers, group: Group[Exposure]) -> bool:
    strength, exposure = group.options.strength, group.parameters
    return layers.source.outputs is None and strength <= 1 and exposure.keeps_tones()
