"""The reference data in LOWLIGHT_DATA."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.dispatch import read_picture
from lowlight_ext.runs.folders import image_files, pair_by_stem

DATA = Path(os.environ["LOWLIGHT_DATA"])
Image = NDArray[Any]
Method = Callable[[Image], Image]


def pairs(inputs: str, references: str) -> list[tuple[Image, Image]]:
    files = pair_by_stem(image_files(DATA / inputs), image_files(DATA / references))
    return [(read_picture(first), read_picture(second)) for first, second in files]


def cells(scores: list[list[float]]) -> list[str]:
    return [f"{mean:.3f}" if mean < 1 else f"{mean:.2f}" for mean in np.mean(scores, axis=0)]
