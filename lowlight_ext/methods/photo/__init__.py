"""One curve for a photo, local tones from each plane's survey, and a denoiser where noise shows."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import kernels
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, dtype_white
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

_INTEGERS = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): torch.uint16}
_SURVEY_STRIDE = 8  # At which planes of up to 6144 pixels a side are seen whole.


class Layers(NamedTuple):
    source: passes.Source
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
        return survey(self.network, samples[0], group.parameters, group.options.shadows)

    def restore(self, window: Window, group: Group[Exposure]) -> Restored[Layers]:
        pixels, options = window.pixels, group.options
        if not (
            (options.strength or options.denoise)
            and self._is_native(pixels, pixels.dtype)
            and set(group.ranges) == {(0, dtype_white(pixels.dtype))}
        ):
            return super().restore(window, group)
        interleaved, original, clipped = pixels.transpose(0, 2, 3, 1), window.tile(pixels), 0
        # torch has no read-only tensors and no negative strides.
        if not (pixels.flags.writeable and pixels.flags.aligned) or min(pixels.strides) < 0:
            interleaved = interleaved.copy()
        if group.parameters.scale != 1:
            clipped = self.count_clipped(self.load(original, group), None, group)
        integers = torch.from_numpy(interleaved).permute(0, 3, 1, 2)
        return Restored(original, self._layers(integers, window, group), clipped)

    def infer(self, values: Tensor, window: Window, group: Group[Exposure]) -> Layers:
        return self._layers(as_rgb(values), window, group)

    def tone(
        self, restored: Restored[Layers], group: Group[Exposure], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        layers, original, options = restored.layers, restored.original, group.options
        if (
            layers is None
            or not (options.strength or options.denoise)
            or options.preserve_range
            or restored.missing is not None
            or not self._is_native(original, dtype)
        ):
            return super().tone(restored, group, dtype)
        if layers.source.values.dtype == _INTEGERS[dtype] and _changes_nothing(layers, group):
            return original
        return passes.finish(layers.source, self.tones(layers, group), _INTEGERS[dtype]).numpy()

    def apply_curve(self, layers: Layers, group: Group[Exposure]) -> Tensor:
        source = layers.source
        if source.values.is_floating_point() and _changes_nothing(layers, group):
            return crop(source.values, source.core)
        return passes.finish(source, self.tones(layers, group), torch.float32)

    def as_seen(self, values: Tensor, group: Group[Exposure]) -> Tensor:
        return values.clamp(0, 1 / group.parameters.scale)

    def unclipped(self, group: Group[Exposure]) -> Range:
        lowest, highest = super().unclipped(group)
        return lowest, highest / group.parameters.scale

    def _is_native(self, pixels: NDArray[Any], dtype: np.dtype[Any]) -> bool:
        return pixels.shape[1] == 3 and dtype in _INTEGERS and kernels.are_faster_on(self.device)

    def _layers(self, pixels: Tensor, window: Window, group: Group[Exposure]) -> Layers:
        found = window.survey or Survey()
        if window.survey is None and group.parameters.surveys():
            found = self.survey([self.sample(window.pixels, window.alpha, 1, group)], group)
        (top, left), (rows, columns) = window.corner, window.core
        place = top + rows.start, left + columns.start, *window.plane_shape
        # Without local tones, the denoiser's exponents are a part of the curve.
        wanted = group.parameters.denoises() and (group.options.denoise or not self.network.cells)
        if wanted and found.denoising is not None:
            shape = -(-(rows.stop - rows.start) // 2), -(-(columns.stop - columns.start) // 2)
            wanted = bool(denoising_at(found.denoising, place, shape).any())
        if not wanted:
            return Layers(passes.Source(pixels, window.core), found, place)
        return Layers(self.denoised(pixels, window, group.parameters, found), found, place)

    def denoised(
        self, pixels: Tensor, window: Window, exposure: Exposure, found: Survey
    ) -> passes.Source:
        # The convolutions repeat the border, which would make its noise look like structure.
        rim = self.network.alignment * (min(pixels.shape[2:]) > self.network.alignment)
        blocks = passes.to_blocks(self.network, pixels, rim, exposure)
        outputs = self.network.network(blocks)
        if exposure.grey:
            _keep_grey(blocks, outputs)
        if found.empty is not None:
            outputs[:, :CHANGES] *= ~found.empty.repeat_interleave(4, dim=1)[:, :, None, None]
        if found.denoising is not None:
            place = window.corner[0] - rim, window.corner[1] - rim, *window.plane_shape
            outputs *= denoising_at(found.denoising, place, outputs.shape[2:])
        rows, columns = (slice(span.start + rim, span.stop + rim) for span in window.core)
        return passes.Source(blocks, (rows, columns), outputs)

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


def _changes_nothing(layers: Layers, group: Group[Exposure]) -> bool:
    strength, exposure = group.options.strength, group.parameters
    return layers.source.outputs is None and strength <= 1 and exposure.keeps_tones()


def _keep_grey(blocks: Tensor, outputs: Tensor) -> None:
    """The denoiser corrects colour casts, and would give a black-and-white photo one."""
    samples = blocks[:, :CHANGES].unflatten(1, (3, 4))
    neutral = (samples == samples[:, :1]).all(dim=(1, 2))[:, None, None]
    for part in (outputs[:, :CHANGES], outputs[:, CHANGES:]):
        colours = part.unflatten(1, (3, -1))
        colours.copy_(torch.where(neutral, colours.mean(dim=1, keepdim=True), colours))
