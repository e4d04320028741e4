"""The papers' models, whose networks need no analysis."""

import numpy as np
from torch import Tensor

from lowlight_ext.methods import METHODS
from lowlight_ext.methods.messages import Group, Window
from lowlight_ext.module.form import Form, Settings, normalised
from lowlight_ext.networks import Network
from lowlight_ext.options import Options


class PlainForm(Form[Network]):
    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        self._kind = METHODS[network.architecture]
        self._group = Group([(0.0, 1.0)], 0, self._kind.parameters(), options)

    def forward(self, images: Tensor, settings: Settings) -> Tensor:
        method, (height, width) = self._kind(self.network, images.device), images.shape[2:]
        whole = slice(0, height), slice(0, width)
        window = Window(_NOTHING, whole, None, (0, 0), (height, width), _NOTHING)
        layers = method.infer(normalised(images, settings), window, self._group)
        return method.apply_curve(layers, self._group)


_NOTHING = np.empty(0, np.intp)  # They need neither the pixels as stored, nor planes' numbers.
