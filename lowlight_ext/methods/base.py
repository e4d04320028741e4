"""The one interface through which the pipeline runs a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import transfer
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image import ranges
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.messages import (
    Analyser,
    BlockMean,
    Experiment,
    Group,
    L,
    Needs,
    P,
    Restored,
    Window,
)
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.networks import Network
from lowlight_ext.networks.layers import shrink

N = TypeVar("N", bound=Network)
METHODS: dict[str, type["Method[Any, Any, Any]"]] = {}


class Method(ABC, Generic[N, P, L]):
    """Has a network N, parameters P, and layers L that lie between `infer` and `apply_curve`.

    Those two work on tensors in which black is 0 and white is 1. `restore` and `tone` convert
    around them, and a method with fused passes overrides `restore` and `write`.
    """

    name: ClassVar[str]
    """The architecture of its network. A subclass that sets this is registered."""
    is_earlier: ClassVar[bool] = False
    """As its network has it."""
    parameters: ClassVar[type[Parameters]] = Parameters
    colour: ClassVar[bool] = False
    """Whether it takes three channels as red, green and blue, and not each on its own."""
    white_from_dtype: ClassVar[bool] = False
    """Whether the automatic range is the dtype's, and not measured."""
    most_cells: ClassVar[int] = 256
    """How many pieces of one image its analyser can take in good time, however small."""
    most_pixels: ClassVar[int] = 2**24
    """How many pixels of each channel it can take, from all images together."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls) and not cls.is_earlier:
            METHODS[cls.name] = cls

    def __init__(self, network: N, device: torch.device) -> None:
        self.network, self.device = network, device

    @abstractmethod
    def needs(self, *, stacked: bool) -> Needs:
        """`stacked` says whether there are neighbouring planes to be had."""

    @abstractmethod
    def analyser(self, experiment: Experiment) -> Analyser: ...

    def sample(
        self, mosaic: NDArray[Any], alpha: NDArray[Any] | None, stride: int, group: Group[P]
    ) -> Tensor:
        """Return what `survey` takes of N×C×H×W planes, or of a mosaic of them."""
        # A band at a time, so that the mosaic is never all in float.
        step = 32 * stride
        bands = (mosaic[:, :, start : start + step] for start in range(0, mosaic.shape[2], step))
        shrunk = [shrink(self.load(band, group).clamp_(0, 1), stride) for band in bands]
        return torch.cat(shrunk, dim=2).expand(-1, 3, -1, -1)

    def survey(self, samples: list[Tensor], group: Group[P]) -> Any:
        """Gather what `infer` has to know of whole planes, if `needs` has survey strides.

        There is a sample for each: the planes averaged over squares of that side, or a mosaic of
        that if they are large.
        """
        raise NotImplementedError

    def averaged(self, frames: NDArray[Any], group: Group[P], before: Any) -> Any:
        """Add T×N×C×H×W frames to the sums from `before`, if `needs` has `block_frames`."""
        raise NotImplementedError

    def mean_of(self, sums: Any) -> BlockMean:
        raise NotImplementedError

    @abstractmethod
    def infer(self, values: Tensor, window: Window, group: Group[P]) -> L:
        """Run the networks on the window's values, for its tile."""

    @abstractmethod
    def apply_curve(self, layers: L, group: Group[P]) -> Tensor:
        """Apply the options' strength and amount of denoising. Strength 0 keeps the tones."""

    def restore(self, window: Window, group: Group[P]) -> Restored[L]:
        """The layers serve any strength and amount of denoising, unless the group's is 0."""
        original, values = window.tile(window.pixels), self.load(window.pixels, group)
        missing = ranges.gaps(original)
        clipped = self.count_clipped(window.tile(values), missing, group)
        needed = group.options.strength or group.options.denoise
        layers = self.infer(values, window, group) if needed else None
        return Restored(original, layers, clipped, missing)

    def tone(self, restored: Restored[L], group: Group[P], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the tile's finished pixels. This runs no network."""
        original, missing, options = restored.original, restored.missing, group.options
        if options.keeps_tones and not options.denoise:
            return ranges.cast(original, dtype)
        if not dtype.isnative:  # The order of bytes must not change the rounding.
            return self.tone(restored, group, dtype.newbyteorder("=")).astype(dtype)
        full = [(0.0, ranges.dtype_white(dtype))] * original.shape[1]
        limits = group.ranges if options.preserve_range else full
        if not options.keeps_tones and (
            out := transfer.native_output(original.shape, dtype, limits, self.device)
        ):
            self.write(restored, group, out)
            result = out.array
        else:
            result = transfer.cast(self.in_units(restored, group, dtype), dtype)
        if missing is not None:
            result[missing] = ranges.cast(original[missing], dtype)
        return result

    def write(self, restored: Restored[L], group: Group[P], out: Pixels) -> None:
        """Set the tones, and convert natively."""
        Pixels.of_values(self.toned(restored, group)).write_to(out, clamp=True)

    def in_units(
        self, restored: Restored[L], group: Group[P], dtype: np.dtype[Any]
    ) -> Tensor | NDArray[Any]:
        """Return the result on the scale that it will have in `dtype`, but not yet rounded.

        It stays on an accelerator as long as float32 is precise enough.
        """
        original, options, toned = restored.original, group.options, self.toned(restored, group)
        black, span = ranges.black_and_span(group.ranges, original.dtype, dtype)
        with np.errstate(over="ignore"):
            if options.keeps_tones:
                # Only the change goes through float32 and the range, so nothing else is lost.
                change = toned - self.as_seen(self.load(original, group), group)
                change, original, span = transfer.together(change, original, span)
                return original + change * span
            values = toned.clamp(0, 1)
            if options.preserve_range:
                values, black, span = transfer.together(values, black, span)
                return values * span + black
            if dtype.kind == "f":
                return values
            white = ranges.black_and_span([(0, ranges.dtype_white(dtype))], dtype)[1]
            values, white = transfer.together(values, white.reshape(()))
            return values * white

    def toned(self, restored: Restored[L], group: Group[P]) -> Tensor:
        """Return the result with black at 0 and white at 1."""
        if restored.layers is None or not (group.options.strength or group.options.denoise):
            return self.load(restored.original, group)
        toned = self.apply_curve(restored.layers, group)
        grey_as_colour = restored.original.shape[1] < toned.shape[1]
        return toned.mean(dim=1, keepdim=True) if grey_as_colour else toned

    def load(self, pixels: NDArray[Any], group: Group[P]) -> Tensor:
        return transfer.normalised(pixels, group.ranges, self.device)

    def as_seen(self, values: Tensor, group: Group[P]) -> Tensor:
        """Return values as far as the networks can see them."""
        return values

    def unclipped(self, group: Group[P]) -> Range:
        """Return the values beyond which a pixel counts as clipped."""
        return ranges.unclipped_limits(group.ranges[0], group.noise)

    def count_clipped(
        self, values: Tensor, missing: NDArray[np.bool_] | None, group: Group[P]
    ) -> Tensor | int:
        if group.options.keeps_tones:
            return 0
        given, (lowest, highest) = transfer.comparable(values), self.unclipped(group)
        return transfer.count((given < lowest) | (given > highest), missing)


def denoised_by(amount: float, noisy: Tensor, denoised: Tensor) -> Tensor:
    return denoised if amount == 1 else noisy.lerp(denoised, amount)
