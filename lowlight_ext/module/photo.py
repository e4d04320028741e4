"""The `photo` model on whole images."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import numeric
from lowlight_ext.methods import estimators
from lowlight_ext.methods.estimators import Estimators
from lowlight_ext.methods.messages import Group
from lowlight_ext.methods.photo import analysis, parameters
from lowlight_ext.methods.photo.passes import Finish, mixing_of, toning
from lowlight_ext.methods.photo.thumbnail import inside_frame, pooled
from lowlight_ext.methods.sheets import SEEN_STEP, SIDE
from lowlight_ext.module.form import Form, Settings, normalised
from lowlight_ext.networks import Photo, tones
from lowlight_ext.networks.layers import cut
from lowlight_ext.networks.photo_denoiser import Planes
from lowlight_ext.noise import colour
from lowlight_ext.noise.bound import Bound
from lowlight_ext.noise.patches import flattest_patches_of_tensor
from lowlight_ext.noise.spectrum import BANDS
from lowlight_ext.options import Options

_TONES = {name: each.shape[1:] for name, each in tones.neutral(torch.empty(0))._asdict().items()}


class PhotoForm(Form[Photo]):
    shapes: ClassVar = _TONES | {
        "steepest": (1,),
        "scale": (1, 1, 1),
        "denoising": (1, 1),
        "variances": (3, 3),
        "spectra": (3, BANDS**2),
        "thumbnail": (3, tones.THUMBNAIL, tones.THUMBNAIL),
    }

    def __init__(self, network: Photo, options: Options) -> None:
        super().__init__(network, options)
        self.bound, (self.of_grey, self.of_colours) = Bound(), estimators.plain()

    @staticmethod
    def settled(method: Any, image: NDArray[Any], group: Group[Any]) -> dict[str, Any]:
        return {**group.parameters, "thumbnail": method.sample(image[None], None, 1, group)}

    def measured(self, image: Tensor) -> dict[str, Any]:
        sheet = image
        for axis in (1, 2):
            side = numeric.length(image.double().transpose(0, axis))
            sheet = sheet.index_select(
                axis, ((torch.arange(SIDE) + 0.5).double() / SIDE * side).long()
            )
        seen = sheet[:, ::SEEN_STEP, ::SEEN_STEP].flatten(1).double()
        scale, step = analysis.depth_of(seen, image.max().double(), 1, 0)
        sheet = (sheet * scale).clamp(0, 1)
        patches, present = flattest_patches_of_tensor(image.double(), analysis.PATCHES)
        patches = (patches * scale).clamp(0, 1)
        levels = (seen[:, :: analysis.LEVELS_STEP] * scale).clamp(0, 1).mean(0)
        levels, networks = analysis.quantiles(levels), Estimators(self.of_grey, self.of_colours)
        lines, spectra, variances = analysis.noise_in(
            patches, present, levels, networks=networks, grey=(patches == patches[:, :1]).all()
        )
        cropped, in_place = _thumbnails(sheet.expand(3, -1, -1))
        given = (each.float() for each in (step, levels, variances, spectra, lines))
        *chosen, steepest, denoising = analysis.choose(
            cropped[None], sheet.new_ones(1), *given, meter=self.network.meter
        )
        return dict(zip(_TONES, chosen, strict=True)) | {
            "range": (0, 1),
            "steepest": steepest,
            "scale": scale,
            "denoising": denoising,
            "variances": lines,
            "spectra": spectra,
            "thumbnail": in_place,
        }

    def forward(self, images: Tensor, settings: Settings) -> Tensor:
        options, values, planes = self.options, normalised(images, settings), None
        scale, thumbnails = settings["scale"], settings["thumbnail"]
        if options.denoise:
            noise = colour.PhotoNoise(settings["variances"], settings["spectra"])
            variances, changed = self.network.denoiser.planes(values, noise.told(), scale)
            limits = parameters.limits_for(noise.spectra.transpose(0, 1).flatten(0, 1))
            bounded = self.bound(variances, changed, limits)[0]
            planes = Planes(cut(variances, values.shape), cut(bounded, values.shape))
        present = thumbnails.amax((2, 3))[..., None] > 0
        mixing = mixing_of(options.denoise * settings["denoising"], present, values.device)
        whole, scales = (slice(None), slice(None)), (scale, scale ** (min(options.strength, 1) - 1))
        finish = Finish(values, planes, mixing, None, whole, None, scales)
        if options.strength:
            chosen = tones.Tones(*(settings[name] for name in _TONES))
            around = tones.surroundings(tones.levelled(thumbnails, *chosen[:2]))
            finish = finish._replace(**toning(chosen, settings["steepest"], around, options))
        return finish.result()


def _thumbnails(sheet: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sheet's `thumbnail`, cropped and not. Only a frame can hide a part of it."""
    cropped, inside, side = sheet, inside_frame(sheet), tones.THUMBNAIL
    weights = pooled(seen := (inside[0][:, None] & inside[1]).float(), side)
    in_place, visible = (
        pooled(sheet * seen, side) / weights.clamp_min(1e-6),
        2 * weights >= weights.max(),
    )
    for axis, kept in enumerate(inside):
        first, last = _ends(kept)
        places = first + (last - first) * torch.as_tensor(np.linspace(0, 1, SIDE))
        cropped = cropped.index_select(axis + 1, places.round().long())
        first, last = _ends(visible.any(1 - axis))
        in_place = in_place.index_select(axis + 1, torch.arange(side).maximum(first).minimum(last))
    return pooled(cropped, side), in_place


def _ends(kept: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.arange(len(kept))
    return places.where(kept, len(kept)).min(), places.where(kept, 0).max()
