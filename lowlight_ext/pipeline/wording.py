"""Words a recipe as a sentence for a methods section."""

import numpy as np

from lowlight_ext.image.ranges import dtype_white, result_dtype
from lowlight_ext.pipeline.decisions import Decisions


def sentence(recipe: Decisions) -> str:
    options, parameters = recipe.options, type(recipe.curves[0])
    steps = []
    if options.denoise and any(curve.denoises() for curve in recipe.curves):
        steps += [_denoising(recipe), *parameters.denoising_in_words(recipe.curves)]
    tones = parameters.tones_in_words(recipe.curves, options) if options.strength else None
    if not options.keeps_tones and (tones or not _keeps_scale(recipe)):
        spans = dict.fromkeys(recipe.ranges) if recipe.colour else recipe.ranges
        limits = ", ".join(f"{black:.6g} to {white:.6g}" for black, white in spans)
        verb = "limited to" if options.preserve_range else "scaled from"
        steps.append(f"{verb} the range{'s' * (len(spans) > 1)} {limits}")
    steps += [tones] if tones else []
    done = " and ".join(filter(None, [", ".join(steps[:-1]), *steps[-1:]])) or "left unchanged"
    if steps and (exceptions := parameters.exceptions_in_words(recipe.curves)):
        done += f" (except {exceptions})"
    beyond = f" and compressed {recipe.compressed:.2%} that lay beyond the range" * bool(
        recipe.compressed
    )
    undenoised = parameters.undenoised_in_words(recipe.curves) if options.denoise else None
    further = "".join(f" {each}" for each in (removal(recipe), undenoised) if each)
    return (
        f"For display, images were {done}, using lowlight-ext {recipe.version} "
        f"({recipe.architecture} model, weights {recipe.model_hash[:12]}), which clipped "
        f"{recipe.clipped:.2%} of the pixels analysed{beyond}.{further}"
    )


def removal(recipe: Decisions) -> str | None:
    if recipe.removed is None or recipe.put_back is None or not recipe.options.denoise:
        return None
    noise = "measured noise" if recipe.options.noise == "auto" else "noise that was given"
    return (
        f"Denoising removed {recipe.removed:.2f} times the {noise}; in "
        f"{recipe.put_back:.1%} of the image, detail too strong to be noise was put back."
    )


def _denoising(recipe: Decisions) -> str:
    amount, count, helps = recipe.options.denoise, recipe.neighbours, []
    if count:
        planes = "the next plane" if count == 1 else f"up to {count} planes"
        helps.append(f"{planes} on either side along {recipe.neighbours_along}")
    if recipe.frames:
        helps.append(f"the mean of up to {recipe.frames} frames along {recipe.frames_along}")
    words = "denoised" if amount == 1 else f"denoised by {100 * amount:.3g}%"
    return f"{words} with the help of {' and of '.join(helps)}" if helps else words


def _keeps_scale(recipe: Decisions) -> bool:
    options, given = recipe.options, np.dtype(recipe.input_dtype)
    result = given if options.preserve_range else result_dtype(given, options.dtype, False)
    return set(recipe.ranges) == {(0, dtype_white(result))}
