"""
=====================
A multi-channel stack
=====================

Each channel gets its own range and curve, and all its planes share them: the stack does not
flicker, and planes that are out of focus stay dim.
"""

import matplotlib.pyplot as plt
import numpy as np

from lowlight_ext import enhance, samples

first = samples.dim_micrograph()
stack = np.stack([first, first[:, ::-1] * 20 + 3000], axis=1)  # Z, channel, Y, X

result = enhance(stack, axes="ZCYX", dtype="uint8")

_, axes = plt.subplots(2, 3, figsize=(11, 7.5), layout="constrained")
for (channel, column), axis in np.ndenumerate(axes):
    z = (1, 5, 10)[column]
    axis.imshow(result[z, channel], cmap="gray", vmin=0, vmax=255)
    axis.set(title=f"channel {channel}, z = {z}", xticks=[], yticks=[])
plt.show()
