"""The `photo` model learns its tones, and then a denoiser to go with them."""

from lowlight_ext.networks import Photo
from lowlight_ext.training import photo_noise, photo_tones
from lowlight_ext.training.photo_sets import open_sets
from lowlight_ext.training.stage import Setting, Stage


def stages(model: Photo, setting: Setting) -> list[Stage]:
    sets = open_sets(setting)
    return [photo_tones.stage(model, sets, setting), photo_noise.stage(model, sets, setting)]
