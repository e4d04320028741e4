"""1080p video: frames a second beside ffmpeg's denoisers, and a file against its frames."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import duration, hardware, in_turn, publish, table
from numpy.typing import NDArray
from skimage import data, transform

from lowlight_ext import Stream, enhance_file, metrics
from lowlight_ext.formats import dispatch
from lowlight_ext.formats.views import whole

HEIGHT, WIDTH, FRAMES, PAN = 1080, 1920, 24, 3
RAW = ["-f", "rawvideo", "-pix_fmt", "rgb24"]
# Of each, the strength that does best by the answer counts.
FILTERS = {
    "nlmeans": [f"nlmeans=s={each}" for each in (2, 3, 4)],
    "hqdn3d": [f"hqdn3d={x}:{x}:{y}:{y}" for x in (8, 14, 20) for y in (4, 10)],
}
PEAK = """
import sys
from lowlight_ext import enhance_file
enhance_file(*sys.argv[1:], progress=False)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def panned() -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a dim pan over four photos, and the same with a noise of 4."""
    photos = data.astronaut(), data.coffee(), data.chelsea(), data.rocket()
    parts = [transform.resize(x, (HEIGHT // 2, WIDTH // 2 + PAN * FRAMES), order=3) for x in photos]
    scene = 8 + 60 * np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])]).astype(np.float32)
    clean = np.array([scene[:, PAN * n : PAN * n + WIDTH] for n in range(FRAMES)])
    noise = 4 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    return clean, (clean + noise).round().clip(0, 255).astype(np.uint8)


def ffmpeg(frames: NDArray[np.uint8], *arguments: str) -> bytes:
    size, threads = f"{frames.shape[2]}x{frames.shape[1]}", str(torch.get_num_threads())
    command = ["ffmpeg", "-v", "error", "-filter_threads", threads, *RAW, "-s", size, "-i", "-"]
    return subprocess.run(
        [*command, *arguments], input=frames.tobytes(), stdout=subprocess.PIPE, check=True
    ).stdout


def filtered(frames: NDArray[np.uint8], graph: str) -> NDArray[np.uint8]:
    content = ffmpeg(frames, "-vf", f"scale=out_range=full,format=yuv444p,{graph}", *RAW, "-")
    return np.frombuffer(content, np.uint8).reshape(frames.shape)


def streamed(frames: NDArray[np.uint8], **options: Any) -> list[NDArray[Any]]:
    return list(map(Stream(device="cpu", **options), frames))


def against_ffmpeg(clean: NDArray[Any], noisy: NDArray[np.uint8]) -> str:
    def score(result: Any) -> float:
        return metrics.psnr(result[-1] / 255, clean[len(result) - 1] / 255)

    calls = {
        "`Stream`": partial(streamed, noisy),
        "`Stream`, `denoise=False`": partial(streamed, noisy, denoise=False),
        "`Stream`, denoising only": partial(streamed, noisy, strength=0, preserve_range=True),
    }
    for name, graphs in FILTERS.items():
        few = noisy[: 1 if name == "nlmeans" else None]  # It takes each frame alone.
        best = max(graphs, key=lambda graph, few=few: score(filtered(few, graph)))
        calls[f"ffmpeg's `{name}`"] = partial(filtered, noisy, best)
    results: dict[str, Any] = {}
    timed = {name: lambda name=name: results.update({name: calls[name]()[-1]}) for name in calls}
    rows = [
        [name, f"{FRAMES / time:.3g}", f"{metrics.psnr(results[name] / 255, clean[-1] / 255):.2f}"]
        for name, time in in_turn(timed, rounds=1).items()
    ]
    rows[0][2] = rows[1][2] = ""  # They are brighter than the answer.
    unchanged = ["Unchanged", "", f"{score(noisy):.2f}"]
    return table(["At 1080p", "Frames a second", "PSNR"], [*rows, unchanged])


def as_a_file(noisy: NDArray[np.uint8], folder: Path) -> str:
    def written(name: str, frames: NDArray[np.uint8]) -> Path:
        ffmpeg(
            frames, "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "18", str(folder / name)
        )
        return folder / name

    def peak(repeats: int) -> float:
        source = written(f"{repeats}.mp4", np.tile(noisy[:, :360, :640], (2 * repeats, 1, 1, 1)))
        command = [sys.executable, "-c", PEAK, source, folder / f"bright{repeats}.mp4"]
        return int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) / 1024

    source = written("night.mp4", np.concatenate([noisy, noisy[::-1]]))
    with dispatch.opened(source) as document:
        frames = whole(document.series[0].pixels)
    options: dict[str, Any] = {"overwrite": True, "progress": False, "device": "cpu"}
    calls = {
        "file": partial(enhance_file, source, folder / "bright.mp4", **options),
        "arrays": partial(streamed, frames),
    }
    file, arrays = in_turn(calls, rounds=3).values()
    return (
        f"From MP4 to MP4, {len(frames)} such frames take {duration(file)}, which is "
        f"{file / arrays:.2f}× as long as they take as arrays. At 640×360, {2 * FRAMES} frames "
        f"peak at {peak(1):.0f} MiB, and ten times as many at {peak(10):.0f}."
    )


def main() -> None:
    clean, noisy = panned()
    with tempfile.TemporaryDirectory() as folder:
        parts = against_ffmpeg(clean, noisy), as_a_file(noisy, Path(folder))
    publish("speed.md", "video", *parts, hardware())


if __name__ == "__main__":
    main()
