"""The `fluorescence` model on whole planes."""

import math
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.methods import estimators
from lowlight_ext.methods.base import denoised_by
from lowlight_ext.methods.fluorescence import GRAIN, analysis, passes
from lowlight_ext.methods.fluorescence.defects import without_defects
from lowlight_ext.methods.fluorescence.denoiser import KNEE, most_light
from lowlight_ext.methods.messages import Group
from lowlight_ext.module.form import Form, Settings, normalised
from lowlight_ext.module.measures import sample_of
from lowlight_ext.networks import Fluorescence
from lowlight_ext.noise.bound import Bound, Limits
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.spectrum import BANDS, WHITE
from lowlight_ext.options import Options

_NUMBERS = "exponent toe shoulder background span deviation gain quantum points no_data"


class FluorescenceForm(Form[Fluorescence]):
    shapes: ClassVar = dict.fromkeys(_NUMBERS.split(), (1, 1, 1)) | {"spectrum": (BANDS**2,)}

    def __init__(self, network: Fluorescence, options: Options) -> None:
        super().__init__(network, options)
        self.bound, self.estimator = Bound(), estimators.plain().grey

    @staticmethod
    def settled(method: Any, image: NDArray[Any], group: Group[Any]) -> dict[str, Any]:
        absent = {"background": 0, "span": 1, "spectrum": WHITE, "no_data": math.nan}
        given = {name: each for name, each in group.parameters.items() if each is not None}
        return absent | given | {"deviation": group.noise}

    def measured(self, image: Tensor) -> dict[str, Any]:
        levels, limits, numbers = analysis.decide(
            sample_of(image[0].double()), None, None, self.estimator
        )
        return numbers | {"range": limits, "deviation": levels.model.deviation, "no_data": math.nan}

    def forward(self, images: Tensor, settings: Settings) -> Tensor:
        options, noisy = self.options, normalised(images, settings)
        denoised, empty = noisy, images == settings["no_data"]
        if options.denoise:
            denoised = self._denoised(images.where(~empty, settings["background"]), settings)
            noise_is_known = (settings["deviation"] > 0) | (settings["gain"] > 0)
            denoised = normalised(denoised, settings).where(noise_is_known & ~empty, noisy)
        if not options.strength:
            return denoised_by(options.denoise, noisy, denoised)
        curve = passes.Curve.of(
            settings["exponent"], settings["toe"], settings["shoulder"], options
        )
        return passes.toned(noisy, denoised, curve)

    def _denoised(self, images: Tensor, settings: Settings) -> Tensor:
        """Take the steps of `Denoiser`, in the images' own units."""
        background, span = settings["background"], settings["span"]
        deviation, gain, quantum = (settings[x][:, 0] for x in ("deviation", "gain", "quantum"))
        noise = NoiseModel(deviation, gain, quantum, settings["spectrum"]).scaled(1 / span[:, 0])
        values = (images - background) / span
        values = values.where(settings["points"] > 0, without_defects(values[:, 0], noise)[:, None])
        denoised = passes.untamed(
            values, self.network(passes.tamed(values, KNEE), noise.told()), KNEE
        )
        denoised = self.bound(values, denoised, Limits.of(noise))[0]
        whole, most = (slice(None), slice(None)), most_light(noise)[:, None]
        denoised = passes.with_light_of(values, denoised, whole, most, (1, 0))
        return torch.lerp(denoised, values, GRAIN * bool(self.options.strength)) * span + background
