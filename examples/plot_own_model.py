"""
===============================
The fused ops in your own model
===============================

A small network predicts an exponent and a polynomial for each pixel. It is trained twice from the
same start, with the fused ops and with their plain-torch references, and the two runs track.
"""

from types import ModuleType

import matplotlib.pyplot as plt
import torch
from skimage import data
from torch import nn

from lowlight_ext import ops

bright = torch.from_numpy(data.astronaut()[::8, ::8] / 255).float().permute(2, 0, 1)[None]
dark = bright**2 / 4


def train(kernels: ModuleType) -> list[float]:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 10, 1))
    optimiser, losses = torch.optim.Adam(network.parameters(), 3e-3), []
    for _ in range(60):
        exponent, coefficients = network(dark).split([1, 9], dim=1)
        result = kernels.polynomial(kernels.power_map(dark, exponent.sigmoid()), coefficients)
        loss = 1 - kernels.ssim(result, bright) + 1e-3 * kernels.log_gradient_loss(result, eps=0.01)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


fused, plain = train(ops), train(ops.reference)
print(f"Loss: {fused[0]:.4f} to {fused[-1]:.4f} fused, and to {plain[-1]:.4f} in plain torch")

plt.semilogy(fused, label="fused")
plt.semilogy(plain, "--", label="reference")
plt.xlabel("step")
plt.legend()
plt.show()
