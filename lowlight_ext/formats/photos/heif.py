"""Reads HEIC, as phones write it."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pillow_heif

from lowlight_ext.formats import colour, exif
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.meaning import Encoding, Extra
from lowlight_ext.formats.photos import attachments
from lowlight_ext.formats.photos.boxes import Items
from lowlight_ext.formats.photos.picture import Stored, described, space_of
from lowlight_ext.formats.photos.planes import TRANSPOSING


def read(path: Path, resources: ExitStack) -> Document:
    content = path.read_bytes()
    items = Items(content)
    file = pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    picture = file[file.primary_index]
    info, samples = dict(picture.info), len(picture.mode.partition(";")[0])
    extra: Extra = "premultiplied" if picture.premultiplied_alpha else "alpha"
    encoding = Encoding(space_of(samples), extra, info["bit_depth"], counts=False)
    dtype = np.uint16 if info["bit_depth"] > 8 else np.uint8
    stored = Stored(picture.size, samples, dtype, encoding, lambda: np.array(picture))
    # The decoder has turned the pixels already, and Exif only repeats how.
    transposed = pillow_heif.set_orientation(info) in TRANSPOSING
    info["exif"] = exif.settled(info.get("exif"), transposed=transposed)
    info["icc_profile"] = colour.of_codes(items.colour_codes, info.get("icc_profile"), samples)
    series = described(stored, info, None)
    return Document("picture", [series], {}, left_out=attachments.of_items(content, items))
