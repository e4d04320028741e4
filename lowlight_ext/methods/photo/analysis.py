"""A photo's exposure and colour balance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.colour import ColourAnalyser
from lowlight_ext.methods.messages import Experiment
from lowlight_ext.methods.parameters import Parameters, bounded
from lowlight_ext.methods.thumbnail import Thumbnail
from lowlight_ext.networks import Photo
from lowlight_ext.networks.balance import colour_cast
from lowlight_ext.networks.exposure import expose
from lowlight_ext.options import Options


@dataclass(frozen=True)
class Exposure(Parameters):
    """docs/formats.md describes the fields."""

    gain: float = bounded(1, 1e6)
    scale: float = bounded(1, 1e6)
    red: float = bounded(0.01, 100)
    green: float = bounded(0.01, 100)
    blue: float = bounded(0.01, 100)
    grey: float = bounded(0, 1)

    @property
    def balance(self) -> tuple[float, float, float]:
        return self.red, self.green, self.blue

    def denoises(self) -> bool:
        return self.gain != 1

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        if options.strength <= 1 and all(each.gain == each.scale == 1 for each in groups):
            return None
        stops = ", ".join(f"{math.log2(each.gain):.1f}" for each in groups)
        return (
            f"brightened non-linearly by {stops} stops of exposure and a per-pixel exponent at "
            f"strength {options.strength:g}"
        )


class PhotoAnalyser(ColourAnalyser):
    def __init__(self, experiment: Experiment, network: Photo) -> None:
        super().__init__(experiment, Exposure)
        self._network = network

    def parameters(self, thumbnail: Thumbnail, ranges: Sequence[Range]) -> Exposure:
        network, (colours, centre) = self._network, thumbnail.colours(ranges)
        nominal = self.experiment.options.in_range in ("auto", "dtype")
        scale = thumbnail.unused_depth(ranges[0][1]) if nominal else 1.0
        like = next(network.parameters())
        scaled = torch.from_numpy((colours * scale).clip(0, 1)).to(like).expand(3, -1)
        gain = network.meter.choose_gain(scaled, torch.from_numpy(centre).to(like))
        cast = colour_cast(expose(scaled, gain)) if gain > 1 else like.new_zeros(3)
        red, green, blue = network.balance(cast[None], like.new_tensor([[gain]]))[0].tolist()
        return Exposure(gain, scale, red, green, blue, thumbnail.is_grey_as_rgb())
