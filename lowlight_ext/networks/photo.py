"""One exposure and colour balance for a photo, and a local network for its noise and tones."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.networks.balance import Balance
from lowlight_ext.networks.base import Curve, Model, Region, Restored, crop
from lowlight_ext.networks.exposure import expose, unexpose
from lowlight_ext.networks.layers import Conv, pad_to_multiple
from lowlight_ext.networks.meter import Meter
from lowlight_ext.networks.unet import UNet

Gain = TypeVar("Gain", Tensor, float)
COLOURS = ("red", "green", "blue")


class Photo(Model):
    architecture = "photo"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO

    def __init__(self) -> None:
        super().__init__()
        self.config = {}
        # In: a 2×2 block and two cues to the gain. Out: its changes and three log exponents.
        self.network = UNet(14, 15, equivariant=False)
        self.meter = Meter()
        self.balance = Balance()

    def forward(self, exposed: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        """Return denoised pixels and their exponents, for images exposed by N×1×1×1 gains."""
        blocks = F.pixel_unshuffle(pad_to_multiple(exposed, self.alignment) * 4 - 1.5, 2)
        cues = _cues(gain).expand(-1, -1, *blocks.shape[2:])
        inputs = torch.cat([blocks, cues], dim=1).contiguous(memory_format=torch.channels_last)
        advice, weight = self.network(inputs).float(), _weight_of_advice(gain)
        whole = (slice(exposed.shape[2]), slice(exposed.shape[3]))
        change = F.pixel_shuffle(_without_pattern(advice[:, :12], blocks) * weight, 2)
        exponent = F.interpolate((advice[:, 12:] * weight).exp(), scale_factor=2)
        return exposed + crop(change, whole), crop(exponent, whole)

    def folds_integers(self, curve: Curve) -> bool:
        return not isinstance(self.network.first, Conv) and curve["gain"] != 1 and not curve["grey"]

    def restore(
        self, window: Tensor, core: Region, curve: Curve, survey: Any, *, denoise: bool
    ) -> Restored:
        gain, scale = curve["gain"], curve["scale"]
        if gain == 1:
            return Restored(crop(window, core) * scale)
        window, core = _with_mirrored_rim(window, core)
        gains = window.new_full((len(window), 1, 1, 1), gain, dtype=torch.float32)
        if self.folds_integers(curve):
            cues = _cues(gains)[0].flatten().tolist()
            blocks = _photo_input(window, self.alignment, scale, gain, cues)
            return _Blocks(blocks, advice=self.network(blocks), core=core, denoise=denoise)
        exposed = expose(window * scale, gain)
        denoised, exponent = self(exposed, gains)
        balance = exponent.new_tensor([curve[colour] for colour in COLOURS])[:, None, None]
        parts = [denoised if denoise else exposed, exponent * balance]
        if curve["grey"]:
            # The network corrects colour casts, and would give a black-and-white photo one.
            neutral = (window == window[:, :1]).all(1, keepdim=True)
            parts = [torch.where(neutral, part.mean(1, keepdim=True), part) for part in parts]
        return Restored(*(crop(part, core) for part in parts))

    def tone(
        self, restored: Restored, curve: Curve, strength: float, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        # Below 1, strength takes a share of the stops; above, each 1 adds two stops.
        gain, share = curve["gain"], min(strength, 1)
        new_gain, scale = gain**share * 4 ** min(strength - share, 8), curve["scale"] ** (share - 1)
        if isinstance(restored, _Blocks):
            weight = _weight_of_advice(gain)
            numbers = (weight * restored.denoise, weight * share, gain, new_gain, scale)
            balance = [share * math.log2(curve[colour]) for colour in COLOURS]
            return _photo_output(
                restored.pixels, restored.advice, restored.core, dtype, numbers, balance
            )
        pixels = restored.pixels
        if strength != 1:
            pixels = expose(unexpose(pixels, gain), new_gain) * scale
        if restored.exponent is None:
            return pixels
        return ops.power_map(pixels, restored.exponent**share, eps=0)


@dataclass(frozen=True, kw_only=True)
class _Blocks(Restored):
    """The network's input and output as they are, for the fused last pass."""

    advice: Tensor
    core: Region
    denoise: bool


def _with_mirrored_rim(window: Tensor, core: Region) -> tuple[Tensor, Region]:
    """The convolutions repeat the border, which would make its noise look like structure."""
    rim = UNet.ALIGNMENT
    if min(window.shape[2:]) <= rim:
        return window, core
    if window.dtype == torch.uint16:  # torch cannot pad these.
        padded = F.pad(window.view(torch.int16), [rim] * 4, mode="reflect").view(torch.uint16)
    else:
        padded = F.pad(window, [rim] * 4, mode="reflect")
    rows, columns = (slice(span.start + rim, span.stop + rim) for span in core)
    return padded, (rows, columns)


def _without_pattern(changes: Tensor, blocks: Tensor) -> Tensor:
    """Let a block's pixels change unequally only as far as they differ.

    Each has its own output of the network, which could draw a checkerboard on a smooth area.
    """
    changes, blocks = (each.unflatten(1, (3, 4)) for each in (changes, blocks))
    most = (blocks - blocks.mean(2, keepdim=True)).abs().sum((1, 2), keepdim=True) / 2
    common = changes.mean(2, keepdim=True)
    return (common + (changes - common).clamp(-most, most)).flatten(1, 2)


def _cues(gain: Tensor) -> Tensor:
    return torch.cat([gain.log() / 2 - 1.5, 2 * gain.rsqrt() - 0.5], dim=1)


def _weight_of_advice(gain: Gain) -> Gain:
    """A photo that needs no gain takes none of it."""
    return (1 - 1 / gain) / 4


def _photo_input(pixels: Tensor, step: int, scale: float, gain: float, cues: list[float]) -> Tensor:
    from lowlight_ext.engine import kernels, workspace

    height, width = (-(-side // step) * step // 2 for side in pixels.shape[2:])
    blocks = workspace.empty((len(pixels), 14, height, width))
    if pixels.stride(3) != 3:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    kernels.call("photo_input", kernels.channels_last(pixels), blocks, scale, gain, cues)
    return blocks


def _photo_output(
    blocks: Tensor,
    advice: Tensor,
    region: Region,
    dtype: torch.dtype,
    numbers: tuple[float, ...],
    log2_balance: list[float],
) -> Tensor:
    from lowlight_ext.engine import kernels, workspace

    rows, columns = region
    shape = (len(blocks), 3, rows.stop - rows.start, columns.stop - columns.start)
    pixels = workspace.empty(shape, dtype)
    place = rows.start, columns.start
    kernels.call("photo_output", blocks, advice, pixels, *place, *numbers, log2_balance)
    return pixels
