"""
===========================
An array larger than memory
===========================

A dask array gives a lazy dask array. The analysis reads a bounded sample at once; after that,
only the planes that are asked for are computed. ``result.to_zarr(path)`` would stream them all.
"""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np

from lowlight_ext import enhance, samples

plane = np.tile(samples.dim_micrograph()[5], (8, 8))
movie = da.broadcast_to(plane, (5000, *plane.shape), chunks=(1, *plane.shape))
print(f"{movie.nbytes / 2**30:.0f} GiB")

result = enhance(movie)

plt.imshow(result[4321, :512, :512].compute(), cmap="gray")
plt.show()
