"""
=================================
Traces and tracks in a time-lapse
=================================

A cell that flashes twice and a particle that diffuses, at a few photons per pixel. Enhancement
keeps each event in its frame and each step at its length. Measure heights in the raw movie.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.measure import centroid

from lowlight_ext import enhance

rng, time = np.random.default_rng(0), np.arange(120)
y, x = np.indices((64, 96))
cell = np.hypot(y - 32, x - 20) < 8
activity = sum((time >= onset) * np.exp(-abs(time - onset) / 6) for onset in (30, 80))
path = rng.normal(0, 0.7, (len(time), 2)).cumsum(0)
path += (32, 64) - path.mean(0)
light = [
    5
    + (4 + 5 * level) * gaussian_filter(1.0 * cell, 1)
    + 20 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 4)
    for level, (row, column) in zip(activity, path, strict=True)
]
raw = rng.poisson(light) + rng.normal(100, 1.5, np.shape(light))

# These options denoise only, and keep the camera's units.
enhanced = enhance(raw, axes="TYX", strength=0, preserve_range=True)


def position(frame: np.ndarray) -> np.ndarray:
    """Return the centre of the brightest spot to the right of the cell."""
    smooth = gaussian_filter(frame, 1) * (x > 36)
    return centroid((smooth - (smooth.max() + np.median(frame)) / 2).clip(0))


traces, steps = {}, {}
_, axes = plt.subplots(3, 2, figsize=(9, 9), layout="constrained", sharex="row", sharey="row")
for panels, (name, movie) in zip(axes.T, {"raw": raw, "enhanced": enhanced}.items(), strict=True):
    traces[name], track = movie[:, cell].mean(1), np.array([position(f) for f in movie])
    steps[name] = np.sqrt(np.mean(np.diff(track, axis=0) ** 2))
    panels[0].imshow(movie[30], cmap="gray", vmin=100, vmax=122)
    panels[0].set(title=f"{name}, frame 30", xticks=[], yticks=[])
    panels[1].plot(movie[:, 32, 20], color="0.75", label="one pixel")
    panels[1].plot(traces[name], label="the cell's mean")
    panels[1].set(xlabel="frame", ylabel="counts")
    panels[2].plot(*path.T[::-1], color="0.75", label="true")
    panels[2].plot(*track.T[::-1], linewidth=1, label="found")
    panels[2].set(
        title=f"steps of {steps[name]:.2f} pixels", xlabel="x", ylabel="y", aspect="equal"
    )
for panel in axes[1:, 1]:
    panel.legend()
plt.show()
