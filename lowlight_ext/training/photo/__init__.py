"""The `photo` model learns its denoiser, and then its tones."""

from lowlight_ext.networks import Photo
from lowlight_ext.training.photo import denoiser, tones
from lowlight_ext.training.photo.sets import open_sets
from lowlight_ext.training.stage import Setting, Stage


def stages(model: Photo, setting: Setting) -> list[Stage]:
    sets = open_sets(setting)
    return [denoiser.stage(model.denoiser, sets, setting), tones.stage(model.meter, sets, setting)]
