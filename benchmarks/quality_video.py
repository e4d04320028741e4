"""The table of docs/quality.md for video."""

import numpy as np
from common import publish, table
from data_sets import DATA, Image, pairs

from lowlight_ext import Stream, enhance, metrics
from lowlight_ext.formats import dispatch
from lowlight_ext.formats.views import whole

BLOCK, STEADY = 40, 0.25
PURE = {"strength": 0, "preserve_range": True, "dtype": "float32"}


def _flicker(clip: Image, result: Image) -> float:
    count, height, width, _ = clip.shape
    blocks = count, height // BLOCK, BLOCK, width // BLOCK, BLOCK, 3
    before, after = (
        np.abs(np.diff(x.reshape(blocks).mean((2, 4, 5)), axis=0)) for x in (clip, result)
    )
    return float(after[before < STEADY].max())


def video() -> None:
    rows = []
    for path in sorted((DATA / "video").iterdir()):
        with dispatch.opened(path) as document:
            clip, stream = whole(document.series[0].pixels), Stream()
        results = (np.array([method(frame) for frame in clip]) for method in (enhance, stream))
        rows.append([f"Flicker in `{path.stem}`", *(f"{_flicker(clip, x):.1f}" for x in results)])
    rng, scores = np.random.default_rng(0), []
    for _, lit in pairs("lol/val/low", "lol/val/high"):
        scene, stream = lit[::2, ::2] / 4 + 8, Stream(**PURE)
        frames = rng.normal(scene, 3, (16, *scene.shape)).round().clip(0, 255).astype(np.uint8)
        lasts = enhance(frames[-1], **PURE), [stream(frame) for frame in frames][-1]
        scores.append([metrics.psnr(each / 255, scene / 255) for each in lasts])
    rows.append(["A still camera: PSNR", *(f"{each:.2f}" for each in np.mean(scores, axis=0))])
    publish("quality.md", "video", table(["Measure", "Frames alone", "`Stream`"], rows))


SECTIONS = {"video": video}
