"""Keeps a layer over the source that shows the result for what is in view."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from napari import Viewer
from napari.layers import Image

from napari_lowlight import layers
from napari_lowlight.messages import Result, Settings, Summary
from napari_lowlight.tasks import Task


class Preview:
    def __init__(
        self, viewer: Viewer, show: Callable[[Summary], None], say: Callable[[str], None]
    ) -> None:
        self._viewer, self._show, self._say = viewer, show, say
        self.layer: Image | None = None
        self._task: Task[Result] | None = None
        # From the slowest to change to the quickest: what the analysis, the tiles and the tones
        # depend on.
        self._asked: tuple[Any, Any, Any] = (None, None, None)
        self._previewer: list[Any] = []
        self._source: Any = None
        self._data: Any = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    @property
    def deleted(self) -> bool:
        """Whether the user has removed the layer."""
        return self.layer is not None and self.layer not in self._viewer.layers

    def update(self, source: Image, settings: Settings) -> None:
        """Show what has finished, and start on what has changed. Call this often."""
        if source is not self._source or source.data is not self._data:
            self.close()
            self._source, self._data = source, source.data
        if not self._shows_planes(source, settings):
            self.close()
            self._say("The preview needs a 2D view of the image's Y and X axes.")
            return
        view = layers.in_view(source)
        analysis = replace(settings, strength=1), source.axis_labels
        asked = analysis, (layers.point(self._viewer, source), view), settings.adjustable
        if self._task and self._task.running:
            if asked[0] != self._asked[0]:
                self._task.cancel()
            return
        if self._task and not self._task.cancelled:
            self._present(source, self._task)
        stale, self._task = bool(self._task and self._task.cancelled), None
        if asked != self._asked or stale:
            if asked[0] != self._asked[0]:
                self._previewer = []
            self._asked = asked
            self._task = self._start(source, settings, view)

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._remove_layer()
        self._task = self._source = self._data = None
        self._asked, self._previewer = (None, None, None), []

    def _remove_layer(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None and layer in self._viewer.layers:
            layers.remove(self._viewer, layer)

    def _shows_planes(self, source: Image, settings: Settings) -> bool:
        dims = self._viewer.dims
        across = settings.channel_axis in (source.ndim - 2, source.ndim - 1)
        return sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1] and not across

    def _start(self, source: Image, settings: Settings, view: tuple[slice, ...]) -> Task[Result]:
        snapshot, kept = layers.snapshot(self._viewer, source), self._previewer

        def work(task: Task[Result]) -> Result:
            from napari_lowlight.work import preview  # It brings in torch.

            return preview(kept, snapshot, settings, view, task)

        return Task(work)

    def _present(self, source: Image, task: Task[Result]) -> None:
        if task.result is None:
            self._say(task.problem or "")
            self._remove_layer()
            return
        result = task.result
        if self.layer is None:
            selected = list(self._viewer.layers.selection)
            self.layer = layers.overlay(
                source,
                result,
                name="low-light preview",
                # It has to hide the source, whatever that is blended with.
                blending="translucent",
                opacity=1,
                metadata={layers.HELPER_KEY: "preview"},
            )
            self._viewer.layers.append(self.layer)
            self._viewer.layers.selection = selected
        else:
            point = self._viewer.dims.point
            self.layer.data = result.levels[0]
            self.layer.translate = layers.placement(source, result.corner)["translate"]
            self._viewer.dims.point = point
            if self.layer.contrast_limits[1] != result.white:
                self.layer.contrast_limits = (0, result.white)
        self._say("")
        self._show(result.summary)
