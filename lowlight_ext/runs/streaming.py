"""Takes a video's frames through a `Stream`, while a thread decodes the next."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from numpy.typing import NDArray

from lowlight_ext.formats.document import Series
from lowlight_ext.image.axes import Grid, Index, Sink, grid_of
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.stream import Stream
from lowlight_ext.runs.settings import Settings


class Streaming:
    """The first frame is enhanced at once, as its recipe goes into the file's header."""

    def __init__(
        self, series: Series, settings: Settings, fixed: Recipe | None, model: str
    ) -> None:
        self._pixels, shape = series.pixels, series.pixels.shape
        options = {} if fixed else asdict(replace(settings.options, model=model))
        options |= {"channel_axis": "auto", "stack_axis": "auto", "axes": series.axes[1:]}
        self._stream = Stream(
            recipe=fixed, tile_size=settings.tile_size, device=settings.device, **options
        )
        self.grid: Grid = grid_of(shape, (1, *shape[1:]))
        self._first = self._stream(self._frame(0))
        assert self._stream.recipe is not None
        self.recipe = self._stream.recipe

    def fill(self, sink: Sink, report: Callable[[float], None]) -> None:
        count = self._pixels.shape[0]
        with ThreadPoolExecutor(1) as thread:
            result = self._first
            coming = thread.submit(self._frame, min(1, count - 1))
            for number in range(count):
                if number:
                    frame, coming = (
                        coming.result(),
                        thread.submit(self._frame, min(number + 1, count - 1)),
                    )
                    result = self._stream(frame)
                sink[self._place(number)] = result[None]
                report((number + 1) / count)

    def _place(self, number: int) -> Index:
        return self.grid[0][number], *(spans[0] for spans in self.grid[1:])

    def _frame(self, number: int) -> NDArray[Any]:
        return self._pixels[self._place(number)][0]
