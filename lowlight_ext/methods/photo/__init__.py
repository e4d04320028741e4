"""One exposure and colour balance for a photo, and a local network for its noise and tones."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.engine import kernels
from lowlight_ext.image.ranges import Range, dtype_white
from lowlight_ext.methods.base import denoised_by
from lowlight_ext.methods.colour import ColourMethod, as_rgb
from lowlight_ext.methods.messages import Analyser, Experiment, Group, Needs, Restored, Window
from lowlight_ext.methods.photo import fused
from lowlight_ext.methods.photo.analysis import Exposure, PhotoAnalyser
from lowlight_ext.networks import Photo
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.exposure import expose, unexpose

_FUSED = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): torch.uint16}


class Planes(NamedTuple):
    exposed: Tensor
    denoised: Tensor
    exponent: Tensor | None


Layers = Planes | fused.Blocks


class PhotoMethod(ColourMethod[Photo, Exposure, Layers]):
    name = Photo.architecture
    parameters = Exposure

    def needs(self, *, stacked: bool) -> Needs:
        return Needs(self.network.halo, self.network.alignment)

    def analyser(self, experiment: Experiment) -> Analyser:
        return PhotoAnalyser(experiment, self.network)

    def restore(self, window: Window, group: Group[Exposure]) -> Restored[Layers]:
        pixels, options = window.pixels, group.options
        if not (
            (options.strength or options.denoise)
            and self._fuses(group, pixels, pixels.dtype)
            and set(group.ranges) == {(0, dtype_white(pixels.dtype))}
        ):
            return super().restore(window, group)
        # torch has no read-only tensors and no negative strides.
        dense = np.require(pixels.transpose(0, 2, 3, 1), requirements=["C", "W", "A"])
        rimmed, core = self._with_rim(torch.from_numpy(dense).permute(0, 3, 1, 2), window.core)
        original, clipped = window.tile(pixels), 0
        if group.parameters.scale != 1:
            clipped = self.count_clipped(self.load(original, group), None, group)
        return Restored(
            original, fused.infer(self.network, rimmed, core, group.parameters), clipped
        )

    def infer(self, values: Tensor, window: Window, group: Group[Exposure]) -> Layers:
        pixels, exposure = as_rgb(values), group.parameters
        if exposure.gain == 1:
            scaled = crop(pixels, window.core) * exposure.scale
            return Planes(scaled, scaled, None)
        pixels, core = self._with_rim(pixels, window.core)
        if self._is_native(exposure):
            return fused.infer(self.network, pixels, core, exposure)
        exposed = expose(pixels * exposure.scale, exposure.gain)
        gains = pixels.new_full((len(pixels), 1, 1, 1), exposure.gain)
        denoised, exponent = self.network(exposed, gains)
        parts = [exposed, denoised, exponent * exponent.new_tensor(exposure.balance)[:, None, None]]
        if exposure.grey:
            # The network corrects colour casts, and would give a black-and-white photo one.
            neutral = (pixels == pixels[:, :1]).all(1, keepdim=True)
            parts = [torch.where(neutral, part.mean(1, keepdim=True), part) for part in parts]
        return Planes(*(crop(part, core) for part in parts))

    def tone(
        self, restored: Restored[Layers], group: Group[Exposure], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        options = group.options
        if (
            restored.layers is not None
            and (options.strength or options.denoise)
            and not options.preserve_range
            and restored.missing is None
            and self._fuses(group, restored.original, dtype)
        ):
            return self.apply_curve(restored.layers, group, _FUSED[dtype]).numpy()
        return super().tone(restored, group, dtype)

    def apply_curve(
        self, layers: Layers, group: Group[Exposure], dtype: torch.dtype = torch.float32
    ) -> Tensor:
        exposure, strength, denoise = (
            group.parameters,
            group.options.strength,
            group.options.denoise,
        )
        # Below 1, strength takes a share of the stops; above, each 1 adds two stops.
        share = min(strength, 1)
        new_gain = exposure.gain**share * 4 ** min(strength - share, 8)
        scale = exposure.scale ** (share - 1)
        if isinstance(layers, fused.Blocks):
            return fused.finish(
                layers,
                exposure,
                dtype,
                denoise=denoise,
                share=share,
                new_gain=new_gain,
                scale=scale,
            )
        pixels = denoised_by(denoise, layers.exposed, layers.denoised)
        if strength != 1:
            pixels = expose(unexpose(pixels, exposure.gain), new_gain) * scale
        if layers.exponent is None:
            return pixels
        return ops.power_map(pixels, layers.exponent**share, eps=0)

    def as_seen(self, values: Tensor, group: Group[Exposure]) -> Tensor:
        return values.clamp(0, 1 / group.parameters.scale)

    def unclipped(self, group: Group[Exposure]) -> Range:
        lowest, highest = super().unclipped(group)
        return lowest, highest / group.parameters.scale

    def _is_native(self, exposure: Exposure) -> bool:
        return kernels.are_faster_on(self.device) and exposure.gain != 1 and not exposure.grey

    def _fuses(self, group: Group[Exposure], pixels: NDArray[Any], dtype: np.dtype[Any]) -> bool:
        return pixels.shape[1] == 3 and dtype in _FUSED and self._is_native(group.parameters)

    def _with_rim(self, window: Tensor, core: Region) -> tuple[Tensor, Region]:
        """Mirror the border. The convolutions repeat it, which makes noise look like structure."""
        rim = self.network.alignment
        if min(window.shape[2:]) <= rim:
            return window, core
        if window.dtype == torch.uint16:  # torch cannot pad these.
            padded = F.pad(window.view(torch.int16), [rim] * 4, mode="reflect").view(torch.uint16)
        else:
            padded = F.pad(window, [rim] * 4, mode="reflect")
        rows, columns = (slice(span.start + rim, span.stop + rim) for span in core)
        return padded, (rows, columns)
