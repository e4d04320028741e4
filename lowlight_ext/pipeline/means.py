"""The means of many frames, which help to denoise each of them.

Time is cut into fixed blocks, and a frame's mean is interpolated between the two nearest. So a
result does not depend on which frames are worked on together, and few means are held at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Index, Source, relative_to, shape_of
from lowlight_ext.image.storage import common, read
from lowlight_ext.methods.messages import BlockMean, Means
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.tiles import even_spans

_TOGETHER = 12  # Frames that are read at once, and among which one may stand out.

Averager = Callable[[Index], BlockMean]
"""Returns `block_mean` for a place."""


def places(plan: Plan, tile: Index) -> list[Index]:
    """Return what is averaged for a tile: its own planes with their halo, in blocks of frames."""
    if (axis := plan.layout.movie) is None or not plan.recipe.options.denoise:
        return []
    window, layout, positions = plan.window(tile), plan.layout, _positions(plan, tile, axis)
    own = layout.at(tile, window[layout.y], window[layout.x])
    blocks = plan.blocks[math.floor(positions[0]) : math.ceil(positions[-1]) + 1]
    return [_with(own, axis, block) for block in blocks]


def block_mean(plan: Plan, source: Source, place: Index) -> BlockMean:
    """Return the mean over the frames at `place`, with its axes in the image's order."""
    layout, axis = plan.layout, plan.layout.movie
    assert axis is not None
    start, groups, method = place[axis].start, list(plan.groups(place)), plan.method
    totals: list[Any] = [None] * len(groups)
    for span in even_spans(shape_of(place)[axis], _TOGETHER):
        pixels = read(source, _with(place, axis, slice(start + span.start, start + span.stop)))
        frames = layout.to_frames(ranges.unmasked(pixels), axis)
        for number, (channels, group) in enumerate(groups):
            totals[number] = method.averaged(frames[:, :, channels], group, totals[number])
    means = (ranges.joined(each, 1) for each in zip(*map(method.mean_of, totals), strict=True))
    sides = _with(place, axis, slice(0, 1))
    if layout.channel is not None:
        sides = _with(sides, layout.channel, slice(0, groups[-1][0].stop))
    return BlockMean(
        *(layout.from_batch(x, layout.at(sides, *map(slice, (0, 0), x.shape[2:]))) for x in means)
    )


def of_tile(plan: Plan, tile: Index, averager: Averager) -> Means | None:
    if not (wanted := places(plan, tile)):
        return None
    layout, axis = plan.layout, plan.layout.movie
    assert axis is not None
    sizes, among = [shape_of(tile)[a] for a in layout.plane_axes], layout.plane_axes.index(axis)
    numbers, positions = np.indices(sizes).reshape(len(sizes), -1), _positions(plan, tile, axis)
    own = positions[numbers[among]] - math.floor(positions[0])
    numbers[among], sizes[among] = 0, 1
    means = [BlockMean(*map(layout.to_batch, averager(place))) for place in wanted]
    return Means(means, np.asarray(np.ravel_multi_index(tuple(numbers), sizes)), own)


class Kept:
    """Gives tile after tile its means, and keeps those that the next tiles may need.

    Tiles come in the `order` of axes. Those that follow time share the means of a whole `region`.
    """

    def __init__(self, plan: Plan, source: Source, order: list[int], region: Index) -> None:
        self._plan, self._source, self._region = plan, source, region
        among = order.index(plan.layout.movie) if plan.layout.movie is not None else 0
        self._outer = order[: among + 1]
        self._shared = [a for a in order[among + 1 :] if a in (plan.layout.y, plan.layout.x)]
        self._kept: list[tuple[Index, BlockMean]] = []

    def for_tile(self, tile: Index) -> Averager:
        wanted = [[place[axis] for axis in self._outer] for place in places(self._plan, tile)]
        self._kept = [x for x in self._kept if [x[0][axis] for axis in self._outer] in wanted]
        return self._mean_at

    def _mean_at(self, place: Index) -> BlockMean:
        if not any(common(at, place) == place for at, _ in self._kept):
            whole = tuple(self._region[a] if a in self._shared else s for a, s in enumerate(place))
            self._kept.append((whole, block_mean(self._plan, self._source, whole)))
        return among(self._plan, self._kept)(place)


def among(plan: Plan, known: list[tuple[Index, BlockMean]]) -> Averager:
    """Cut each mean from one that is `known`, with its place, and holds it."""
    layout, cell = plan.layout, plan.needs.alignment

    def cut(place: Index) -> BlockMean:
        whole, mean = next((at, mean) for at, mean in known if common(at, place) == place)
        within = relative_to(place, whole)
        sides = within[layout.y], within[layout.x]
        cells = (slice(span.start // cell, -(-span.stop // cell)) for span in sides)
        of_cells = layout.at(within, *cells)
        return BlockMean(mean.values[within], mean.counts[of_cells], mean.unrest[of_cells])

    return cut


def _positions(plan: Plan, tile: Index, axis: int) -> NDArray[np.float64]:
    """Return where each frame of a tile lies, counted in the middles of blocks."""
    middles = [(block.start + block.stop - 1) / 2 for block in plan.blocks]
    return np.interp(np.arange(tile[axis].start, tile[axis].stop), middles, range(len(middles)))


def _with(index: Index, axis: int, span: slice) -> Index:
    return (*index[:axis], span, *index[axis + 1 :])
