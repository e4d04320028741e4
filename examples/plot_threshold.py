"""
==============================
Enhancement before a threshold
==============================

Noise breaks dim objects into specks, and bright ones pull Otsu's threshold above them. Find
objects in the enhanced image, and measure them in the original.
"""

import matplotlib.pyplot as plt
from skimage import filters, measure

from lowlight_ext import enhance, samples

raw = samples.dim_micrograph()[5]

_, axes = plt.subplots(2, 2, figsize=(8, 8), layout="constrained")
for (top, bottom), image in zip(axes.T, (raw, enhance(raw)), strict=True):
    labels = measure.label(image > filters.threshold_otsu(image))
    top.imshow(image, cmap="gray")
    top.set(title="original" if image is raw else "enhanced", xticks=[], yticks=[])
    bottom.imshow(labels > 0, cmap="gray")
    bottom.set(title=f"{labels.max()} objects", xticks=[], yticks=[])

nuclei = [region for region in measure.regionprops(labels, raw) if region.area > 400]
print("Mean counts:", [round(region.intensity_mean) for region in nuclei])
plt.show()
