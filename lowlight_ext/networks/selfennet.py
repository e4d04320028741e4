"""SelfEnNet: an exponent for each pixel, applied to the denoised image.

After Kar, Dhara, Sen and Biswas (2024). docs/models.md lists where our weights depart from them.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.base import Network, check_option
from lowlight_ext.networks.layers import Chain, Conv, box_blur, enlarge, shrink

_WIDTH = 32
_BLOCKS = 4
_REACH = 2 * _BLOCKS + 3  # Of one pass through a trunk.
_FIRST_HINT = 1 / 2.2


class Block(nn.Module):
    """A residual block with channel attention."""

    def __init__(self, zero_padding: bool) -> None:
        super().__init__()
        self.first = Conv(_WIDTH, _WIDTH, bias=False, zero_padding=zero_padding)
        self.second = Conv(_WIDTH, _WIDTH, bias=False, zero_padding=zero_padding)
        self.squeeze = nn.Linear(_WIDTH, 4, bias=False)
        self.excite = nn.Linear(4, _WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the change, before the attention scales it."""
        return self.second(self.first(x))

    def gate(self, row_means: Tensor) -> Tensor:
        """Return the attention, as N×C×1×1, given the means of the rows of the change."""
        return self.excite(self.squeeze(row_means.mean(dim=(2, 3))).relu()).sigmoid()[
            ..., None, None
        ]

    def pooled(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        change = self(x)
        return x, change, change.mean(dim=3, keepdim=True)

    def pooled_after(self, x: Tensor, change: Tensor, gate: Tensor) -> tuple[Tensor, ...]:
        """First finish the block before."""
        return self.pooled(x.addcmul(change, gate))


# The attention of each block, by pass and position: all that a pixel learns from far away.
Gates = dict[tuple[str, int], Tensor]


class Trunk(nn.Module):
    """The network that the exponent and the denoiser each have one of."""

    def __init__(self, outputs: int, zero_padding: bool) -> None:
        super().__init__()
        self.image = Conv(3, _WIDTH, bias=False, zero_padding=zero_padding)
        self.hint = Conv(1, _WIDTH, bias=False, zero_padding=zero_padding)
        self.mix = Conv(2 * _WIDTH, _WIDTH, bias=False, zero_padding=zero_padding)
        blocks = nn.ModuleList(Block(zero_padding) for _ in range(_BLOCKS))
        self.blocks = cast(list[Block], blocks)
        self.output = Conv(_WIDTH, outputs, slope=1, bias=False, zero_padding=zero_padding)
        self.output.start_quiet()
        self.chain = Chain()

    def forward(self, image: Tensor, hint: Tensor, gates: Gates, name: str) -> Tensor:
        """Gates that are missing under `name` are pooled from this image, and added."""
        if (name, 0) in gates:
            known = (gates[name, index] for index in range(_BLOCKS))
            return self.chain(self._whole, image, hint, *known).to(image.dtype)
        # A gate needs all of its block's change, so each ends a chain.
        x, change, row_means = self.chain(self._start, image, hint)
        gates[name, 0] = gate = self.blocks[0].gate(row_means)
        for index, block in enumerate(self.blocks[1:], start=1):
            x, change, row_means = self.chain(block.pooled_after, x, change, gate, overwritten=2)
            gates[name, index] = gate = block.gate(row_means)
        return self.chain(self._end, x, change, gate).to(image.dtype)

    def _mixed(self, image: Tensor, hint: Tensor) -> Tensor:
        return self.mix(torch.cat([self.image(image), self.hint(hint)], dim=1))

    def _start(self, image: Tensor, hint: Tensor) -> tuple[Tensor, ...]:
        return self.blocks[0].pooled(self._mixed(image, hint))

    def _end(self, x: Tensor, change: Tensor, gate: Tensor) -> Tensor:
        return self.output(x.addcmul(change, gate))

    def _whole(self, image: Tensor, hint: Tensor, *gates: Tensor) -> Tensor:
        x = self._mixed(image, hint)
        for block, gate in zip(self.blocks, gates, strict=True):
            x = x.addcmul(block(x), gate)
        return self.output(x)


class SelfEnNet(Network):
    """The exponent is found on a grid of `grid` pixels.

    With `published`, padding and outputs are those of the authors' checkpoint.
    """

    architecture = "selfennet"

    def __init__(self, grid: int = 16, published: bool = False) -> None:
        super().__init__()
        self.config = {"grid": check_option("grid", grid, 1, 32), "published": bool(published)}
        self.grid, self.published = grid, published
        self.denoiser_halo = _REACH + 1
        # Two passes on the grid, its interpolation, and the denoiser.
        self.halo = grid * (2 * _REACH + 1 + -(-self.denoiser_halo // grid))
        self.exponent = Trunk(1, zero_padding=published)
        self.denoiser = Trunk(3, zero_padding=published)

    def exponent_on_grid(self, cells: Tensor, gates: Gates | None = None) -> Tensor:
        """Run the exponent network, and again with its own output as the hint."""
        gates = {} if gates is None else gates
        positive = F.relu if self.published else F.softplus
        exponent = torch.full_like(cells[:, :1], _FIRST_HINT)
        for name in ("guess", "feedback"):
            exponent = positive(self.exponent(cells, exponent, gates, name))
        return exponent

    def exponent_map(self, images: Tensor, gates: Gates | None = None) -> Tensor:
        cells = self.exponent_on_grid(shrink(images, self.grid), gates)
        return enlarge(cells, self.grid, images.shape)

    def denoise(self, images: Tensor, exponent: Tensor, gates: Gates | None = None) -> Tensor:
        gates = {} if gates is None else gates
        if self.published:
            return self.denoiser(images, exponent, gates, "denoise").relu()
        # The network sees, and changes, detail in proportion to the local brightness.
        blurred = box_blur(images)
        level = (blurred[:, :1] + blurred[:, 1:2] + blurred[:, 2:]) / 3 + 0.02
        detail = 2 * ((images - blurred) / level + blurred)
        return blurred + level / 4 * self.denoiser(detail, exponent, gates, "denoise")
