"""The shipped noise estimators."""

import functools
from typing import NamedTuple, cast

import torch

from lowlight_ext import catalogue, engine
from lowlight_ext.networks.estimator import Estimator
from lowlight_ext.networks.store import load_network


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
