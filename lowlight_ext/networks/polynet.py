"""The pixel-wise polynomial network, at several resolutions. docs/models.md has our reading."""

import torch
from torch import Tensor, nn

from lowlight_ext import ops
from lowlight_ext.networks.base import Network, Region, check_option, crop, widen
from lowlight_ext.networks.layers import Chain, Conv, enlarge, shrink

_WIDTH = 32
_REACH = 8  # Of a branch and its fusion, on their own grid.
_WELL_LIT_MEAN = 0.45
_LARGEST_GAIN = 100
GAIN_CELL = 4


class Branch(nn.Module):
    """Estimates each pixel's coefficients, and applies its polynomial."""

    def __init__(self, degree: int) -> None:
        super().__init__()
        self.descend = nn.ModuleList(Conv(inputs, _WIDTH) for inputs in (3, *[_WIDTH] * 3))
        self.ascend = nn.ModuleList(Conv(2 * _WIDTH, _WIDTH) for _ in range(2))
        self.chain = Chain()
        self.coefficients = Conv(2 * _WIDTH, 3 * degree, slope=1)
        self.coefficients.start_quiet()

    def forward(self, image: Tensor) -> Tensor:
        coefficients = self.chain(self._coefficients, (image - _WELL_LIT_MEAN) * 4)
        return ops.polynomial(image, coefficients.to(image.dtype))

    def _coefficients(self, centred: Tensor) -> Tensor:
        features = [centred]
        for conv in self.descend:
            features.append(conv(features[-1]))
        x = features.pop()
        for conv in (*self.ascend, self.coefficients):
            x = conv(torch.cat([features.pop(), x], dim=1))
        return x


class Fusion(nn.Module):
    """Merges a result with the next coarser one. It starts as their average."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = Conv(6, 3, slope=1)
        with torch.no_grad():
            self.conv.weight.zero_()[:, :, 1, 1] = torch.eye(3).repeat(1, 2) / 2

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        # These are pixel values, for which 16 bits are too few.
        with torch.autocast(fine.device.type, enabled=False):
            return self.conv(torch.cat([fine, enlarge(coarse, 2, fine.shape)], dim=1))


class PolyNet(Network):
    """Polynomials of `degree`, estimated at `branches` resolutions and fused coarse to fine."""

    architecture = "polynet"

    def __init__(self, degree: int = 3, branches: int = 4) -> None:
        super().__init__()
        self.config = {
            "degree": check_option("degree", degree, 1, 8),
            "branches": check_option("branches", branches, 1, 6),
        }
        self.alignment = 2 ** (branches - 1)
        self.halo = (_REACH + 1) * self.alignment  # Interpolation reaches one cell further.
        self.branches = nn.ModuleList(Branch(degree) for _ in range(branches))
        self.fusions = nn.ModuleList(Fusion() for _ in range(branches - 1))

    @staticmethod
    def gain(images: Tensor, cell: int = GAIN_CELL) -> Tensor:
        """Return the factor that gives each whole image the mean of a well-lit one."""
        means = shrink(images, cell).mean((1, 2, 3), keepdim=True)
        return (_WELL_LIT_MEAN / means.clamp_min(1e-6)).clamp(1, _LARGEST_GAIN)

    def forward(
        self, images: Tensor, gain: Tensor | None = None, core: Region | None = None
    ) -> Tensor:
        # The polynomials would explode on bright lights, so the gain levels off towards 2.
        scaled = 2 * torch.tanh(images * ((self.gain(images) if gain is None else gain) / 2))
        return self._fused(
            scaled, 0, core or (slice(0, images.shape[2]), slice(0, images.shape[3]))
        )

    def _fused(self, scaled: Tensor, level: int, region: Region) -> Tensor:
        """Return the result of a branch and all coarser ones, for a `region` of its own grid.

        Only the coarsest needs the whole halo, so each works on no more than it reaches.
        """
        image = shrink(scaled, 2**level)
        near, inner = widen(region, _REACH, image.shape, step=2)
        result = self.branches[level](crop(image, near))
        if level < len(self.fusions):
            rows, columns = (slice(span.start // 2, (span.stop + 1) // 2) for span in near)
            result = self.fusions[level](result, self._fused(scaled, level + 1, (rows, columns)))
        return crop(result, inner)
