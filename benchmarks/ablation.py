"""A rerun of Table IV of SelfEnNet's paper: its exponent network, with losses left out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from lowlight_ext.engine import learning
from lowlight_ext.networks import SelfEnNet
from lowlight_ext.networks.store import serialise
from lowlight_ext.training import selfennet
from lowlight_ext.training.checkpoint import State
from lowlight_ext.training.loop import Budget, Loop
from lowlight_ext.training.stage import Setting

LOSSES = {"SS": "self_supervision", "SC": "enhanced", "WSC": "well_lit"}
PAPER = {"SS": 3.77, "SC + WSC": 9.75, "SS + SC": 10.54, "SS + WSC": 20.27, "SS + SC + WSC": 20.41}


def trained(images: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield each choice of losses, with the file of the weights that it gives."""
    device = torch.device("cpu")
    setting = Setting(images / "low", images / "high", 0, device, paper=False)
    for choice in PAPER:
        names = ["flatness", *(LOSSES[short] for short in choice.split(" + "))]
        schedule = replace(selfennet.CPU, weights={n: selfennet.CPU.weights[n] for n in names})
        torch.manual_seed(0)
        model = SelfEnNet()
        stage = selfennet.stages(model, setting, schedule)[0]
        with learning(model, device):
            for _ in Loop(0, device, False).run(
                stage, None, Budget(stage.steps, math.inf), State()
            ):
                pass
        (folder / choice).write_bytes(serialise(model, {}))
        yield choice, folder / choice
