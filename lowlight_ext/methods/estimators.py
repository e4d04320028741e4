"""The shipped noise estimators."""

import functools
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext import catalogue, engine
from lowlight_ext.networks.estimator import Estimator
from lowlight_ext.networks.store import load_network

_BATCH = 32  # One tape serves any number of patches.


class Estimators(NamedTuple):
    grey: Estimator
    colour: Estimator


def plain() -> Estimators:
    names = catalogue.NOISE_ESTIMATOR, catalogue.COLOUR_NOISE_ESTIMATOR
    return Estimators(*(cast(Estimator, load_network(name)) for name in names))


@functools.cache
def prepared() -> Estimators:
    """For the host, as it is little work, and every device is to give the same recipe."""
    with torch.inference_mode(False):
        return Estimators(*(engine.prepare(each, torch.device("cpu")) for each in plain()))


def read_grey(patches: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Return what the estimator for one channel does."""
    batches = np.arange(-(-len(patches) // _BATCH) * _BATCH).reshape(-1, _BATCH)
    found = [_read(patches.take(x, 0, mode="clip"), network=prepared().grey) for x in batches]
    return [np.concatenate(x, dtype=np.float64)[: len(patches)] for x in zip(*found, strict=True)]


_read = engine.Recorded(lambda patches, network: network(patches))
