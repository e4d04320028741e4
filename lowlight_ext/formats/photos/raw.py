"""Develops a camera's raw file, with its own white balance and no tone curve or brightening."""

import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
from numpy.typing import NDArray

from lowlight_ext.formats.document import Document
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding
from lowlight_ext.formats.photos.picture import Stored, described, lacks_pixels, space_of

_SRGB = (2.4, 12.92)  # It only encodes the linear light, so that any viewer shows the result right.
_MOST_PIXELS_A_BYTE = 64
_TRANSPOSED = 4  # A bit of LibRaw's code for the orientation.


def read(path: Path, resources: ExitStack) -> Document:
    try:
        raw = resources.enter_context(rawpy.imread(io.BytesIO(path.read_bytes())))
        sizes, samples = raw.sizes, 1 if raw.num_colors == 1 else 3
    except rawpy.LibRawError as error:
        raise ContentError(
            "it is a camera's raw file that is damaged, or of an unknown kind"
        ) from error

    if sizes.width * sizes.height > _MOST_PIXELS_A_BYTE * path.stat().st_size:
        raise lacks_pixels((sizes.width, sizes.height))  # LibRaw would make them up.

    def developed() -> NDArray[Any]:
        pixels = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            output_bps=16,
            gamma=_SRGB,
        )
        return np.array(pixels if samples > 1 else pixels[..., 0])

    size = (sizes.width, sizes.height)[:: -1 if sizes.flip & _TRANSPOSED else 1]
    encoding = Encoding(space_of(samples), "alpha", 16, counts=False)
    series = described(
        Stored((size[0], size[1]), samples, np.uint16, encoding, developed), {}, None
    )
    return Document("picture", [series], {}, from_camera=True)
