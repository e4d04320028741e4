"""
=======================
Control against treated
=======================

Adjusting each image on its own hides the difference between them. One recipe, made from both,
keeps it, and words itself for a methods section.
"""

import matplotlib.pyplot as plt
import numpy as np

from lowlight_ext import analyze, enhance, samples

cells = enhance(samples.dim_micrograph()[5], strength=0, dtype=float)
rng = np.random.default_rng(0)
images = {"control": rng.poisson(200 * cells + 2), "treated": rng.poisson(50 * cells.T + 2)}

recipe = analyze(list(images.values()))
print(recipe.methods())

_, axes = plt.subplots(2, 2, figsize=(8, 8), layout="constrained")
for (own, shared), (name, image) in zip(axes.T, images.items(), strict=True):
    own.imshow(enhance(image), cmap="gray", vmin=0, vmax=1)
    own.set(title=f"{name}, on its own", xticks=[], yticks=[])
    shared.imshow(enhance(image, recipe=recipe), cmap="gray", vmin=0, vmax=1)
    shared.set(title=f"{name}, one recipe", xticks=[], yticks=[])
plt.show()
