"""Runs a plan on a photo whose samples are not sRGB, which the models for colour expect."""

import itertools
from dataclasses import replace

import numpy as np

from lowlight_ext.image.axes import Layout, Sink, Source
from lowlight_ext.image.colour_space import ColourSpace
from lowlight_ext.image.managed import FromSrgb, InSrgb, peak_of
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.pipeline.plan import Plan


def for_analysis(image: Source, layout: Layout) -> Source:
    """Keep the dtype, so that one recipe serves photos in any colour space."""
    return InSrgb(image, layout.space, layout.channel, image.dtype) if layout.space else image


def into(plan: Plan, space: ColourSpace, source: Source) -> Plan:
    """Have the result written in `space`."""
    if space.hdr or plan.dtype.kind == "f" or plan.layout.space is None:
        return replace(plan, output_space=space)
    seen = InSrgb(source, plan.layout.space, plan.layout.channel, source.dtype)
    return replace(plan, output_space=space, peak=peak_of(seen, itertools.product(*plan.grid)))


def in_srgb(plan: Plan, source: Source, sink: Sink) -> tuple[Plan, Source, Sink]:
    """Return the same work on floats from 0 to 1, so that pixels are rounded only once."""
    if plan.output_space is None or plan.layout.space is None:
        return plan, source, sink
    floats, white, recipe = np.dtype(np.float32), dtype_white(source.dtype), plan.recipe
    seen = InSrgb(source, plan.layout.space, plan.layout.channel, floats)
    written_white = white if recipe.options.preserve_range else dtype_white(plan.dtype)
    sink = FromSrgb(sink, seen, plan.output_space, plan.dtype, written_white, plan.peak)
    ranges = tuple((low / white, high / white) for low, high in recipe.ranges)
    return replace(plan, recipe=replace(recipe, ranges=ranges), dtype=floats), seen, sink
