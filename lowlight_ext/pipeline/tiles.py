"""Cuts an array into tiles: parts of a large plane, or batches of small ones."""

from lowlight_ext.image.axes import Grid, Index, Layout, shape_of

_BATCH_SHARE = 0.3  # Of a tile's pixels. A larger batch only falls out of the cache.
_STACK_SHARE = 4  # Deep tiles have fewer planes in their halo for each of their own.
_SMALLEST_PLANE = 32 * 32  # What a smaller one costs, as it is padded.


def even_spans(size: int, longest: int, alignment: int = 1) -> list[slice]:
    """Cut `size` into about equal spans that start on multiples of `alignment`."""
    count = -(-size // longest)
    step = -(-size // (count * alignment)) * alignment
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def tile_grid(layout: Layout, side: int, alignment: int, *, all_channels: bool) -> Grid:
    """Return tiles of about `side`×`side` pixels."""
    grid = [[span] for span in layout.whole]
    height, width = layout.shape[layout.y], layout.shape[layout.x]
    # A narrow plane gets longer tiles.
    grid[layout.y] = even_spans(height, max(side, side * side // max(width, 32)), alignment)
    grid[layout.x] = even_spans(width, max(side, side * side // max(height, 32)), alignment)
    area = max(grid[layout.y][0].stop * grid[layout.x][0].stop, _SMALLEST_PLANE)
    room = int(_BATCH_SHARE * side * side) // max(height * width, _SMALLEST_PLANE)
    if layout.stack is not None:
        depth = max(_STACK_SHARE * side * side // area, _STACK_SHARE)
        grid[layout.stack] = even_spans(layout.shape[layout.stack], depth)
        room //= layout.shape[layout.stack]
    for axis in reversed(layout.plane_axes):
        if axis != layout.stack:
            grid[axis] = even_spans(layout.shape[axis], max(room, 1))
            room //= layout.shape[axis]
    if layout.channel is not None and not all_channels:
        grid[layout.channel] = even_spans(layout.shape[layout.channel], 8)
    return grid


def halves(layout: Layout, tile: Index, alignment: int) -> tuple[int, list[Index]] | None:
    """Return an axis and the two halves of `tile` along it, unless it is as small as can be."""
    sizes = shape_of(tile)
    batched = [axis for axis in layout.plane_axes if sizes[axis] > 1]
    axis = batched[0] if batched else max(layout.y, layout.x, key=lambda axis: sizes[axis])
    step = 1 if batched else max(alignment, 64 // alignment * alignment)
    start, stop = tile[axis].start, tile[axis].stop
    middle = start + -(-sizes[axis] // (2 * step)) * step
    if middle >= stop:
        return None
    parts = (slice(start, middle), slice(middle, stop))
    return axis, [(*tile[:axis], part, *tile[axis + 1 :]) for part in parts]
