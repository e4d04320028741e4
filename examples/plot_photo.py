"""
=====================
Brighten a dark photo
=====================

With no options, a colour image goes to the ``photo`` model, which picks an exposure and removes
the noise that brightening would reveal. ``strength`` takes more or less of that exposure.
"""

import matplotlib.pyplot as plt

from lowlight_ext import enhance, samples

dark = samples.dim_photo()
panels = {"original": dark, "strength=0.6": enhance(dark, strength=0.6), "default": enhance(dark)}

_, axes = plt.subplots(1, 3, figsize=(13, 3.5), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
