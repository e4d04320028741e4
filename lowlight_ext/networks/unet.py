"""The light, local network of the `photo` and `fluorescence` models."""

from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from lowlight_ext.networks.layers import Chain, Conv

WIDTHS = (32, 64, 96)
_SLOPE = 0.1


class UNet(nn.Module):
    """Three levels, for images whose 2×2 blocks of pixels have been moved into channels.

    If `equivariant`, it has no biases, so ``net(a * x) = a * net(x)`` for any positive a, and it
    ignores an offset of the pixels, which are as many of its first inputs as it has outputs.
    """

    # In pixels of the image before that move.
    ALIGNMENT = 8
    HALO = 64
    TILE = 1152  # Just over the height of Full HD, which then has no halo across its middle.

    def __init__(self, inputs: int, outputs: int, *, equivariant: bool) -> None:
        super().__init__()

        conv = partial(Conv, slope=_SLOPE, bias=not equivariant)
        top, bottom = WIDTHS[0], WIDTHS[-1]
        self.first = conv(inputs, top, zero_sum=outputs * equivariant)
        self.encode = nn.ModuleList(conv(width, width) for width in WIDTHS)
        self.down = nn.ModuleList(conv(*pair, downsample=True) for pair in pairwise(WIDTHS))
        self.middle = conv(bottom, bottom)
        self.up = nn.ModuleList(conv(b, a, upsample=True) for a, b in pairwise(WIDTHS))
        self.decode = nn.ModuleList(conv(width, width) for width in WIDTHS[:-1])
        self.last = conv(top, outputs, slope=1)
        self.last.start_quiet()
        self.chain = Chain()

    def forward(self, blocks: Tensor, conditioning: Tensor | None = None) -> Tensor:
        """`conditioning` is added to the first layer's features."""
        return self.chain(self._layers, blocks, *([] if conditioning is None else [conditioning]))

    def _layers(self, blocks: Tensor, conditioning: Tensor | None = None) -> Tensor:
        return self.last(self._level(0, self.first(blocks, conditioning)))

    def _level(self, depth: int, x: Tensor) -> Tensor:
        skip = self.encode[depth](x)
        if depth == len(self.down):
            return self.middle(skip, residual=x)
        x = self._level(depth + 1, self.down[depth](skip))
        return self.decode[depth](self.up[depth](x, residual=skip))
