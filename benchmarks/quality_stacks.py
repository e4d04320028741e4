"""The tables of docs/quality.md for Z stacks and movies."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tifffile
from common import publish, table
from data_sets import DATA, Image, cells
from quality_micrographs import DENOISE, exposed, psnr_in_range, recorded
from scipy.ndimage import gaussian_filter, gaussian_filter1d, zoom
from scipy.signal import lfilter

from lowlight_ext.runs.folders import image_files

Score = Callable[[Image], float]
METHODS = ["Unchanged", "Best 3D Gaussian blur", "Best patch PCA", "Planes alone", "`fluorescence`"]


def _blurs(stack: Image) -> Iterator[Image]:
    for depth in (0, 0.5, 0.8, 1.2, 2, 3, 8, 25):
        along = gaussian_filter1d(stack, depth, 0) if depth else stack
        yield from (gaussian_filter(along, (0, s, s)) for s in (0.5, 0.7, 1, 1.3, 1.7, 2.2))


def _patch_pcas(stack: Image) -> Iterator[Image]:
    """Keep each patch's mean, and the components over a multiple of its median singular value."""
    cuts = np.array([1.2, 1.5, 1.8, 2.2, 2.8])[:, None, None]
    for side in (8, 16):
        sums, counts = np.zeros((len(cuts), *stack.shape), np.float32), np.zeros(stack.shape[1:])
        starts = ({*range(0, n - side, side // 2), n - side} for n in stack.shape[1:])
        for top, left in itertools.product(*starts):
            at = np.s_[..., top : top + side, left : left + side]
            pixels = stack[at].reshape(len(stack), -1)
            courses, sizes, shapes = np.linalg.svd(pixels - pixels.mean(0), full_matrices=False)
            kept = courses * sizes * (sizes > cuts * np.median(sizes)) @ shapes + pixels.mean(0)
            sums[at] += kept.reshape(sums[at].shape)
            counts[at] += 1
        yield from sums / counts


def _results(noisy: Image, axes: str, score: Score) -> list[Image]:
    """Return those of `METHODS`. The `score` tunes the blur and the PCA."""
    tuned = (max(tries(noisy.astype(np.float32)), key=score) for tries in (_blurs, _patch_pcas))
    return [noisy, *tuned, *(DENOISE(noisy, axes=axes, stack_axis=x) for x in (None, "auto"))]


def _psnrs(noisy: Image, truth: Image, axes: str) -> tuple[list[Image], list[float]]:
    results = _results(noisy, axes, lambda x: -np.mean(np.square(x - truth)))
    return results, [psnr_in_range(each, truth) for each in results]


def _fitted_psnr(frames: Image, reference: Image) -> float:
    """The long exposure has a gain and an offset of its own."""
    lines = (np.polynomial.Polynomial.fit(frame.ravel(), reference.ravel(), 1) for frame in frames)
    return psnr_in_range(
        np.stack([line(f) for line, f in zip(lines, frames, strict=True)]), reference
    )


def stacks() -> None:
    rows = {}
    for seed, path in enumerate(image_files(DATA / "stacks/clean")):
        pair = recorded(tifffile.imread(path), 12, seed)
        rows[path.stem.replace("_", " ")] = _psnrs(*pair, axes=path.stem[-3:].upper())[1]
    rows["Mean"] = np.mean(list(rows.values()), axis=0).tolist()
    pair = recorded(tifffile.imread(DATA / "stacks/clean/cell_borders_zyx.tif"), 12, 0)
    enlarged = (zoom(each.astype(np.float32), (1, 3, 3), order=1) for each in pair)
    rows["cell borders, enlarged threefold"] = _psnrs(*enlarged, axes="ZYX")[1]
    noisy, long = (
        tifffile.imread(DATA / f"stacks/scmos_{n}.tif") for n in ("noisy_tyx", "reference_yx")
    )
    score = partial(_fitted_psnr, reference=long)
    rows["Real sCMOS"] = list(map(score, _results(noisy, "TYX", score)))
    lines = [[name, *cells([row])] for name, row in rows.items()]
    publish("quality.md", "stacks", table(["PSNR", *METHODS], lines))


def _still() -> dict[str, list[float]]:
    plane = tifffile.imread(DATA / "stacks/clean/drosophila_tyx.tif")[0, 80:176, 80:176]
    light = 1 + 6 * (plane - plane.min()) / np.ptp(plane)
    movie = light * np.exp(-np.arange(300) / 900)[:, None, None]
    return {"Still: PSNR": _psnrs(*exposed(movie, 0), "TYX")[1]}


def _transients(photons: int) -> dict[str, list[float]]:
    rng, frames, side = np.random.default_rng(photons), 300, 100
    centres = 20 * (np.indices((5, 5)).reshape(2, -1, 1, 1) + rng.uniform(0.4, 0.6, (2, 25, 1, 1)))
    radii = np.hypot(*np.indices((side, side))[:, None] - centres) / rng.uniform(4, 7, (25, 1, 1))
    bodies = np.exp(-(radii**6)) - 0.5 * np.exp(-((2.5 * radii) ** 4))  # With a darker nucleus.
    onsets = rng.integers(35, 60, (5, 25)).cumsum(0)
    spikes = np.zeros((frames, 25))
    np.put_along_axis(spikes, onsets, 1, 0)
    activity = lfilter([0.6], [1, -np.exp(-1 / 6)], spikes, axis=0)
    noisy, truth = exposed(photons * (0.4 + np.tensordot(0.6 + activity, bodies, 1)), photons)

    def response(movie: Image) -> Image:
        """Return the mean trace in the frame before an event and in its first, over the rest."""
        traces = np.tensordot(movie, bodies > 0.4, ((1, 2), (1, 2)))
        around = [np.take_along_axis(traces, onsets + lag, 0).mean() for lag in range(-11, 1)]
        return np.array(around[-2:]) - np.mean(around[:5])

    results, psnrs = _psnrs(noisy, truth, "TYX")
    before, height = np.transpose([response(x / 1) / response(truth)[1] for x in results])
    name = f"Transients at {photons} photons"
    return {f"{name}: PSNR": psnrs, f"{name}: before": before, f"{name}: height": height}


def _diffusion() -> dict[str, list[float]]:
    rng, sigma, lags = np.random.default_rng(0), 1.3, np.arange(1, 5)
    steps = rng.normal(0, 0.6, (50, 36, 2))
    tracks = 21 + 30 * np.indices((6, 6)).reshape(2, -1).T + steps.cumsum(0)

    def profiles(centres: Image, pixels: Image) -> Image:
        return np.exp(-(((pixels - centres[..., None]) / sigma) ** 2) / 2)

    down, across = np.moveaxis(profiles(tracks, np.arange(192)), 2, 0)
    noisy, truth = exposed(10 + 20 * np.einsum("tny,tnx->tyx", down, across, optimize=True), 0)
    nearest, pixels, shifts = np.rint(tracks).astype(int), np.arange(-6, 7), np.linspace(-2, 2, 81)

    def followed(movie: Image) -> Image:
        """Return where the spot's shape fits best, within two pixels of each true position."""
        rows, columns = np.moveaxis(nearest[..., None] + pixels, 2, 0)
        frames = np.arange(len(movie))[:, None, None, None]
        windows = movie[frames, rows[..., None], columns[..., None, :]] - np.median(movie)
        fits = profiles(shifts, pixels) @ windows @ profiles(shifts, pixels).T
        best = np.unravel_index(fits.reshape(*tracks.shape[:2], -1).argmax(-1), fits.shape[2:])
        return nearest + shifts[np.stack(best, -1)]

    def squares(positions: Image) -> list[float]:
        return [np.mean((positions[lag:] - positions[:-lag]) ** 2) for lag in lags]

    results, psnrs = _psnrs(noisy, truth, "TYX")
    found = list(map(followed, results))
    curves = np.transpose([squares(each) for each in (tracks, *found)])
    slopes, exponents = (np.polyfit(f(lags), f(curves), 1)[0] for f in (np.asarray, np.log))
    return {
        "Diffusion: PSNR": psnrs,
        "Diffusion: error of position": [np.sqrt(np.mean((x - tracks) ** 2)) for x in found],
        "Diffusion: coefficient": slopes[1:] / slopes[0],
        "Diffusion: exponent": exponents[1:],
    }


def movies() -> None:
    rows = _still() | _transients(2) | _transients(8) | _diffusion()
    lines = [[name, *(f"{value:z.2f}" for value in row)] for name, row in rows.items()]
    publish("quality.md", "movies", table(["Movie", *METHODS], lines))


SECTIONS = {"stacks": stacks, "movies": movies}
