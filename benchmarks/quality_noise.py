"""The tables of docs/quality.md on telling noise from structure."""

import io
import itertools
from collections.abc import Iterator

import numpy as np
import tifffile
from common import publish, table
from data_sets import DATA, Image, pairs
from PIL import Image as Picture
from quality_micrographs import PURE, psnr_in_range, recorded
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import color, data, measure

from lowlight_ext import analyze, enhance
from lowlight_ext.noise.model import NoiseModel

SIDE = 160
MICROGRAPHS = {
    "plant tissue": "xy_12bit__saturated_plant",
    "nuclei": "xy_16bit__scanR_datatype_issue",
    "fly's eye": "xy_8bit__em_fly_eye",
    "microtubules": "xyc_16bit__cell_dna_mts_actin",
}
Pair = tuple[Image, Image]


def _binned(image: Image) -> Image:
    """Return the middle, binned as far as it allows, up to fourfold."""
    factor = int(np.clip(min(image.shape) // SIDE, 1, 4))
    top, left = (max(side - factor * SIDE, 0) // 2 for side in image.shape)
    middle = image[top : top + factor * SIDE, left : left + factor * SIDE]
    return measure.block_reduce(middle.astype(float), factor, np.mean)


def _sharp_scenes() -> dict[str, Image]:
    rng, places = np.random.default_rng(0), np.indices((4 * SIDE,) * 2).T / 4
    centred = (places - SIDE / 2) @ (1, 1j)
    scenes = {"star": np.cos(72 * np.angle(centred)), "rings": np.cos(np.abs(centred) ** 2 / 110)}
    for count in (300, 1200):
        first, second = KDTree(rng.uniform(0, SIDE, (count, 2))).query(places, 2)[0].T
        lines = rng.uniform(0, np.pi, count // 12), rng.uniform(-0.6, 0.6, count // 12) * SIDE
        across = ((centred * np.exp(1j * a)).real - b for a, b in zip(*lines, strict=True))
        scenes[f"{count} points"] = np.exp(-(first**2))
        scenes[f"{count} vesicles"] = np.exp(-2 * (first - 2) ** 2)
        scenes[f"{count} cells"] = np.exp(-((second - first) ** 2) / 2)
        scenes[f"{count // 12} filaments"] = sum(np.exp(-(each**2)) for each in across)
    scenes |= {name: getattr(data, name)() for name in ("page", "text", "coins", "moon")}
    for name in ("hubble_deep_field", "retina", "chelsea", "astronaut"):
        scenes[name.replace("_", " ")] = color.rgb2gray(getattr(data, name)())
    for name, file in MICROGRAPHS.items():
        image = tifffile.imread(DATA / f"scientific/{file}.tif")
        scenes[name] = image[1] if image.ndim == 3 else image
    return {name: _binned(scene) for name, scene in scenes.items()}


def _measured(noisy: Image, truth: Image) -> tuple[float, float]:
    """Return the measured deviation of the noise over the true one, and the gain in dB."""
    as_photo = {"model": "photo", "channel_axis": -1} if noisy.ndim == 3 else {}
    recipe = analyze(noisy, **PURE | as_photo)
    curve, result = recipe.curves[0], enhance(noisy, recipe=recipe)
    if recipe.colour:
        variance = 255**2 * curve.noise.at(truth.ravel()[::7] / 255).mean()
    else:
        variance = NoiseModel(recipe.noise[0], curve.gain).variance(truth - curve.background).mean()
    gain = psnr_in_range(result, truth) - psnr_in_range(noisy, truth)
    return float(np.sqrt(variance / np.var(noisy - truth))), gain


def sharp() -> None:
    scenes, rows = _sharp_scenes(), []
    for photons in (10, 50, 250, 1250):
        cases = (recorded(scene, photons, seed) for seed, scene in enumerate(scenes.values()))
        gains = np.array([_measured(*case)[1] for case in cases])
        worst = f"{gains.min():+.2f} ({list(scenes)[gains.argmin()]})"
        lost = f"{np.sum(gains < -0.5)} of {len(gains)}"
        rows.append([str(photons), f"{gains.mean():+.2f}", worst, lost])
    headers = ["Photons", "Mean gain, dB", "Least gain", "Over 0.5 dB worse than raw"]
    publish("quality.md", "sharp", table(headers, rows))


def _through_jpeg(image: Image) -> Image:
    black, step = image.min(), np.ptp(image) / 255
    Picture.fromarray(np.rint((image - black) / step).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return black + step * np.array(Picture.open(file))


def _noisy_images() -> Iterator[tuple[str, Pair]]:
    microscopes = pairs("fmd/noisy", "fmd/clean")
    specimens = [_binned(ndimage.gaussian_filter(x / 1, 2)) for _, x in microscopes[1::4]]
    for seed, (clean, photons) in enumerate(itertools.product(specimens, (6, 60))):
        noisy, truth = (each.astype(float) for each in recorded(clean, photons, seed))
        noise, rng = noisy - truth, np.random.default_rng(seed)
        step, light = 1.5 * noise.std(), photons / 60 * clean / clean.max()
        yield "White", (noisy, truth)
        yield "Correlated", (truth + ndimage.gaussian_filter(noise, 0.7), truth)
        yield "Correlated along rows", (truth + ndimage.gaussian_filter1d(noise, 1), truth)
        yield "Enlarged threefold", tuple(ndimage.zoom(x, 3, order=1) for x in (noisy, truth))
        yield "Coarse steps", (step * np.rint(noisy / step), truth)
        yield "Clipped", (noisy.clip(*np.percentile(noisy, [20, 99])), truth)
        yield "JPEG", (_through_jpeg(noisy), truth)
        yield "Sparse photons", (rng.poisson(light).astype(float), light)
    for seed, (scene, photons) in enumerate(itertools.product(_sharp_scenes().values(), (20, 400))):
        yield "White, on sharp scenes", recorded(scene, photons, seed)
    yield from (("Real: microscopes", (x, y / 1)) for x, y in microscopes[::2])
    for name, folder in (("phones", "camera/test"), ("cameras' JPEGs", "dslr")):
        for noisy, clean in pairs(f"{folder}/noisy", f"{folder}/clean"):
            yield f"Real: {name}", (noisy, clean / 1)


def noise() -> None:
    kinds: dict[str, list[tuple[float, float]]] = {}
    for kind, pair in _noisy_images():
        kinds.setdefault(kind, []).append(_measured(*pair))
    kinds["All"], rows = list(itertools.chain(*kinds.values())), []
    for kind, results in kinds.items():
        ratios, gains = np.transpose(results)
        within = f"{np.mean((ratios > 1 / 1.3) & (ratios < 1.3)):.0%} of {len(ratios)}"
        spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        rows.append([kind, within, spread, f"{gains.mean():+.2f}", f"{gains.min():+.2f}"])
    headers = ["Noise", "Within a factor 1.3", "Measured / true", "Mean gain, dB", "Least gain"]
    publish("quality.md", "noise", table(headers, rows))


SECTIONS = {"sharp": sharp, "noise": noise}
