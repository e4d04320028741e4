"""Fused, differentiable torch ops for the CPU and CUDA.

Tensors are N×C×H×W, in float16, bfloat16, float32 or float64, with any strides.
`lowlight_ext.ops.reference` has the same five functions in plain torch.
"""

from lowlight_ext.ops import reference
from lowlight_ext.ops.functional import log_gradient_loss, polynomial, power_map, ssim, tone_grid

__all__ = ["log_gradient_loss", "polynomial", "power_map", "reference", "ssim", "tone_grid"]
