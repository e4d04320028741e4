"""Trains and fine-tunes the models on the user's own images."""

from lowlight_ext.training.checkpoint import Progress
from lowlight_ext.training.run import train, verdict

__all__ = ["Progress", "train", "verdict"]
