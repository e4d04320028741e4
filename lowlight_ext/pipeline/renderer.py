"""Applies a recipe to a batch of one group of channels: a grey one, or red, green and blue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image import ranges
from lowlight_ext.networks import Model
from lowlight_ext.networks.base import Curve, Region, Restored, crop
from lowlight_ext.pipeline.options import Options, Range

_FOLDED = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): torch.uint16}


@dataclass(frozen=True)
class Prepared:
    """A batch that has been through the networks, and awaits a strength."""

    original: NDArray[Any]
    restored: Restored | None
    """None if no network was needed."""
    clipped: int


@dataclass(frozen=True)
class Renderer:
    model: Model
    device: torch.device
    options: Options
    limits: Sequence[Range]
    noise: float
    curve: Curve
    dtype: np.dtype[Any]

    def prepare(
        self, window: NDArray[Any], core: Region, survey: Any, *, any_strength: bool
    ) -> Prepared:
        """Run the networks on N×C×H×W pixels, if the recipe's strength or any other needs them."""
        original, denoise = window[..., core[0], core[1]], self.options.denoise
        needed = any_strength or self.options.strength or denoise
        if (
            needed
            and window.shape[1] == 3
            and self._folds(window.dtype)
            and self._spans(window.dtype)
        ):
            # torch has no read-only tensors and no negative strides.
            pixels = torch.from_numpy(
                np.require(window.transpose(0, 2, 3, 1), requirements=["C", "W", "A"])
            )
            restored = self.model.restore(
                pixels.permute(0, 3, 1, 2), core, self.curve, survey, denoise=denoise
            )
            full = self.curve["scale"] == 1
            return Prepared(
                original, restored, 0 if full else self._clipped(self._load(original), original)
            )
        pixels = self._load(window)
        if not needed:
            return Prepared(original, None, self._clipped(crop(pixels, core), original))
        if self.model.channels == 1:
            restored = self.model.restore(pixels, core, self.curve, survey, denoise=denoise)
            return Prepared(original, restored, self._clipped(restored.pixels, original))
        clipped = self._clipped(crop(pixels, core), original)
        pixels = pixels.clamp_(0, 1).expand(-1, 3, -1, -1)
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        restored = self.model.restore(pixels, core, self.curve, survey, denoise=denoise)
        return Prepared(original, restored, clipped)

    def finish(self, prepared: Prepared, strength: float) -> NDArray[Any]:
        """Set the tones, and return pixels of the result's dtype."""
        original, restored, options = prepared.original, prepared.restored, self.options
        if not strength and not options.denoise:
            if options.preserve_range:
                return ranges.cast(original, self.dtype)
            restored = None
        elif (
            original.shape[1] == 3
            and self._folds(self.dtype)
            and original.dtype.kind != "f"
            and not options.preserve_range
        ):
            pixels = self.model.tone(restored, self.curve, strength, _FOLDED[self.dtype])  # type: ignore[arg-type,call-arg]
            return pixels.numpy()

        toned = self._load(original) if restored is None else self._tone(prepared, strength)
        black, span = ranges.black_and_span(self.limits, original.dtype, self.dtype)
        with np.errstate(over="ignore"):
            if not options.preserve_range:
                white = ranges.black_and_span([(0, ranges.dtype_white(self.dtype))], self.dtype)[1]
                values = toned.clamp(0, 1).cpu().numpy()
                values = values if self.dtype.kind == "f" else values * white.flat[0]
            elif strength:
                values = toned.clamp(0, 1).cpu().numpy() * span + black
            else:
                # Only the change goes through float32 and the range, so nothing else is lost.
                before = self._load(original)
                if self.model.channels == 3:
                    before = before.clamp(0, 1 / self.curve.get("scale", 1))
                values = original + (toned - before).cpu().numpy() * span
        result = ranges.cast(values, self.dtype)
        if (missing := ranges.gaps(original)) is not None:
            result[missing] = ranges.cast(original[missing], self.dtype)
        return result

    def exponents(self, prepared: Prepared, strength: float) -> NDArray[np.float32]:
        """Return the power that takes each denoised pixel to its result."""
        before, after = (self._tone(prepared, s).clamp(1e-3, 1 - 1e-3) for s in (0, strength))
        return (after.log() / before.log()).cpu().numpy()

    def sorted_tones(self, prepared: Prepared, strength: float) -> NDArray[np.float32]:
        sample = self._tone(prepared, strength)[..., ::3, ::3].clamp(0, 1)
        return np.sort(sample.cpu().numpy(), axis=None)

    def _tone(self, prepared: Prepared, strength: float) -> Tensor:
        assert prepared.restored is not None
        toned = self.model.tone(prepared.restored, self.curve, strength)
        grey_as_colour = prepared.original.shape[1] < toned.shape[1]
        return toned.mean(dim=1, keepdim=True) if grey_as_colour else toned

    def _load(self, pixels: NDArray[Any]) -> Tensor:
        return torch.from_numpy(ranges.normalise(pixels, self.limits)).to(self.device)

    def _folds(self, dtype: np.dtype[Any]) -> bool:
        return dtype in _FOLDED and self.model.folds_integers(self.curve)

    def _spans(self, dtype: np.dtype[Any]) -> bool:
        return set(self.limits) == {(0, ranges.dtype_white(dtype))}

    def _clipped(self, pixels: Tensor, original: NDArray[Any]) -> int:
        if self.options.preserve_range and not self.options.strength:
            return 0
        lowest, highest = ranges.unclipped_limits(self.limits[0], self.noise)
        highest /= self.curve.get("scale", 1)
        if lowest <= pixels.amin() and pixels.amax() <= highest:
            return 0
        outside = ((pixels < lowest) | (pixels > highest)).cpu().numpy()
        missing = ranges.gaps(original)
        return int(np.count_nonzero(outside if missing is None else outside & ~missing))
