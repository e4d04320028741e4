"""Settles the roles of an image's axes that depend on the method and the options."""

from dataclasses import replace
from typing import Any

from lowlight_ext.image.axes import Layout, Source, StackAxis
from lowlight_ext.methods import Method
from lowlight_ext.options import Options

Input = tuple[Source, Layout | None]
"""An image, with its layout if a file or a layer knows it."""


def settled(
    layout: Layout, method: Method[Any, Any, Any], stack_axis: StackAxis, *, rgba: bool
) -> Layout:
    """Say which channels are colour and alpha, and along which axis planes help each other.

    `rgba` says that a fourth channel is alpha even for a method that takes channels one by one.
    """
    if (method.colour or (rgba and layout.colour)) and not layout.alpha and layout.channels == 4:
        layout = replace(layout, alpha=True)
    stack = _stack_axis(layout, stack_axis)
    used = stack is not None and layout.shape[stack] > 1 and method.needs(stacked=True).stack_halo
    colour = method.colour and layout.channels == 3
    return replace(layout, colour=colour, stack=stack if used else None)


def neighbours_used(
    layout: Layout, method: Method[Any, Any, Any], options: Options
) -> tuple[int, str]:
    """Return how many planes on either side help a plane at most, and along what."""
    if layout.stack is None or not options.denoise:
        return 0, ""
    count = min(method.needs(stacked=True).stack_halo, layout.shape[layout.stack] - 1)
    return count, {layout.z: "Z", layout.time: "time"}.get(layout.stack, "the stack")


def _stack_axis(layout: Layout, asked: StackAxis) -> int | None:
    if asked == "auto":
        named = [axis for axis in (layout.z, layout.time) if axis is not None]
        fitting = [axis for axis in named or layout.plane_axes[-1:] if layout.shape[axis] > 1]
        return next((axis for axis in fitting if axis not in layout.positions), None)
    # A recipe for stacks also serves single planes.
    if asked is None or not -len(layout.shape) <= asked < len(layout.shape):
        return None
    if (axis := asked % len(layout.shape)) not in layout.plane_axes:
        role = {layout.y: "Y", layout.x: "X"}.get(axis, "the channels")
        choices = "".join(f"{each}, " for each in layout.plane_axes)
        raise ValueError(
            f"stack_axis={asked} is {role} in an image of shape {layout.shape}: pass {choices}"
            "'auto' or None"
        )
    return axis
