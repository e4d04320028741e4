"""PolyNet learns from pairs, with SSIM as its only loss."""

import numpy as np
import torch
from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.networks import PolyNet
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.stage import Setting, Stage, one_cycle

# 560 epochs of 10,646 patches in batches of 16.
_PAPER_STEPS = 560 * 10_646 // 16


def stages(model: PolyNet, setting: Setting) -> list[Stage]:
    def with_gain(pair: Tensor) -> Tensor:
        return torch.cat([pair, model.gain(pair[None, :3])[0].expand_as(pair[:1])])

    pairs = Examples(setting.needs("low"), setting.needs("high"))
    patches = Patches(pairs, [setting.seed], with_gain)
    count, side = (16, 256) if setting.paper else (4, 64)

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = patches.draw(step, rng, count, side, zoom=1.3).to(setting.device)
        low, high, gain = batch.split(3, dim=1)
        return {"ssim": 1 - ops.ssim(model(low, gain[:, :, :1, :1]), high)}

    if setting.paper:
        return [Stage("polynomials", model, loss, _PAPER_STEPS, lambda _: 1e-4)]
    return [Stage("polynomials", model, loss, 6000, one_cycle(1e-3))]
