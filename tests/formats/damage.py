"""Reads seeded mutations and truncations of a file. A crash or a hang ends this process."""

import faulthandler
import itertools
import logging
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.views import blocks

SECONDS_FOR_A_HANG = 120


def checksum(path):
    with dispatch.opened(path) as document:
        parts = (
            (series.pixels.shape, series.pixels[block])
            for series in document.series
            for block in itertools.product(*blocks(series.pixels.shape, series.axes))
        )
        return [(shape, hash(part.tobytes())) for shape, part in parts]


def damaged(content, rng):
    """Yield a description, the content, and what has to be unchanged if it can be read."""
    length = int(rng.integers(len(content)))
    yield f"cut at {length}", content[:length], "pixels"
    zeros = int(len(content) ** rng.random())
    yield f"ends in {zeros} zeros", content[:-zeros] + bytes(zeros), "shapes"
    for span in (300, 4000, len(content)):
        # Headers and directories lie at either end.
        places = rng.integers(min(span, len(content)), size=4) * rng.choice([1, -1])
        mutated = np.frombuffer(content, np.uint8).copy()
        mutated[places] = rng.integers(256, size=4)
        yield f"bytes {places} set to {mutated[places]}", mutated.tobytes(), None


def main(folder, rounds, *sources):
    logging.disable()
    warnings.simplefilter("ignore")
    for source in map(Path, sources):
        copy, rng = Path(folder, f"damaged-{source.name}"), np.random.default_rng(0)
        intact = checksum(source)
        if source.is_dir():
            shutil.copytree(source, copy)
        files = sorted(p for p in source.rglob("*") if p.is_file()) if source.is_dir() else [source]
        for file in itertools.islice(itertools.cycle(files), max(int(rounds), len(files))):
            target, content = copy / file.relative_to(source), file.read_bytes()
            for how, changed, kept in damaged(content, rng):
                print(file.name, how, flush=True)
                faulthandler.dump_traceback_later(SECONDS_FOR_A_HANG, exit=True)
                target.write_bytes(changed)
                try:
                    found = checksum(copy)
                except dispatch.UnreadableError:
                    continue
                assert found == intact or kept != "pixels", "a cut file gave other pixels"
                shapes = [[shape for shape, _ in parts] for parts in (found, intact)]
                assert shapes[0] == shapes[1] or kept != "shapes", "zeros changed the series"
            target.write_bytes(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
