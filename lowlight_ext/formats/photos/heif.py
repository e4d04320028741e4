"""Reads HEIC, as phones write it."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pillow_heif

from lowlight_ext.formats import exif
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.meaning import Encoding, Extra
from lowlight_ext.formats.photos.planes import TRANSPOSING
from lowlight_ext.formats.photos.reader import Stored, described


def read(path: Path, resources: ExitStack) -> Document:
    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    picture = file[file.primary_index]
    bands, _, depth = picture.mode.partition(";")
    extra: Extra = "premultiplied" if picture.premultiplied_alpha else "alpha"
    encoding = Encoding("rgb" if len(bands) >= 3 else "grey", extra)
    dtype = np.uint16 if depth else np.uint8
    stored = Stored(len(bands), dtype, encoding, lambda: np.array(picture))
    # The decoder has turned the pixels already, and Exif only repeats how.
    info = dict(picture.info)
    transposed = pillow_heif.set_orientation(info) in TRANSPOSING
    info["exif"] = exif.settled(info.get("exif"), transposed=transposed)
    others = (f"{len(file) - 1} more image(s) beside the primary one",) * (len(file) > 1)
    return Document("picture", [described(picture.size, stored, info, None)], {}, left_out=others)
