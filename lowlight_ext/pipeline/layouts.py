"""Settles the roles of an image's axes that depend on the method and the options."""

from dataclasses import replace
from typing import Any, NamedTuple

from lowlight_ext.image.axes import Layout, Source, StackAxis, axis_named
from lowlight_ext.methods import Method
from lowlight_ext.options import Options
from lowlight_ext.pipeline.tiles import even_spans

Input = tuple[Source, Layout | None]
"""An image, with its layout if a file or a layer knows it."""
_FEWEST_FRAMES = 4  # In a mean of fewer, what happens in one frame would show in the others.


def settled(
    layout: Layout,
    method: Method[Any, Any, Any],
    stack_axis: StackAxis,
    *,
    rgba: bool,
    averages_time: bool = True,
) -> Layout:
    """Say which channels are colour and alpha, and along which axes planes help each other.

    `rgba` says that a fourth channel is alpha even for a method that takes channels one by one.
    Unless it `averages_time`, as in recipes of format 2, the first of those axes is treated as Z.
    """
    if (method.colour or (rgba and layout.colour)) and not layout.alpha and layout.channels == 4:
        layout = replace(layout, alpha=True)
    needs = method.needs(stacked=True)
    axes = [axis for axis in _helping_axes(layout, stack_axis) if layout.shape[axis] > 1]
    as_z = needs.block_frames is None or not averages_time
    volumes = [axis for axis in axes if axis == layout.z or as_z]
    movies = [axis for axis in axes if axis not in volumes and layout.shape[axis] >= _FEWEST_FRAMES]
    return replace(
        layout,
        colour=method.colour and layout.channels == 3,
        stack=volumes[0] if volumes and needs.stack_halo else None,
        movie=movies[0] if movies and needs.block_frames else None,
    )


class Help(NamedTuple):
    """The fields of a recipe that say what helps to denoise a plane."""

    neighbours: int = 0
    neighbours_along: str = ""
    frames: int = 0
    frames_along: str = ""


def help_used(layout: Layout, method: Method[Any, Any, Any], options: Options) -> Help:
    needs, found = method.needs(stacked=True), Help()
    names = {layout.z: "Z", layout.time: "time"}
    if (axis := layout.stack) is not None and options.denoise:
        found = Help(min(needs.stack_halo, layout.shape[axis] - 1), names.get(axis, "the stack"))
    if (axis := layout.movie) is not None and options.denoise and needs.block_frames:
        frames = even_spans(layout.shape[axis], needs.block_frames)[:2][-1].stop
        found = found._replace(frames=frames, frames_along=names.get(axis, "the stack"))
    return found


def _helping_axes(layout: Layout, asked: StackAxis) -> list[int]:
    if asked == "auto":
        named = [axis for axis in (layout.z, layout.time) if axis is not None]
        return [axis for axis in named or layout.plane_axes[-1:] if axis not in layout.positions]
    if isinstance(asked, str):
        # A recipe for stacks also serves single planes.
        asked = (
            axis_named("stack_axis", asked, layout.letters)
            if layout.plane_axes or asked.upper() not in ("Z", "T")
            else None
        )
    if not isinstance(asked, int) or not -len(layout.shape) <= asked < len(layout.shape):
        return []
    if (axis := asked % len(layout.shape)) not in layout.plane_axes:
        role = {layout.y: "Y", layout.x: "X"}.get(axis, "the channels")
        choices = "".join(f"{each}, " for each in layout.plane_axes)
        raise ValueError(
            f"stack_axis={asked} is {role} in an image of shape {layout.shape}: pass {choices}"
            "'auto' or None"
        )
    return [axis]
