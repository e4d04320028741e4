"""Puts a layer in the place of each source, which shows the result for what is in view."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from napari import Viewer
from napari.layers import Image

from lowlight_ext.viewer import RECORD_KEY
from napari_lowlight import layers
from napari_lowlight.messages import Outcome, Result, Settings, Summary
from napari_lowlight.tasks import Task


class Preview:
    def __init__(
        self, viewer: Viewer, show: Callable[[Summary], None], say: Callable[[str], None]
    ) -> None:
        self._viewer, self._show, self._say = viewer, show, say
        self.layers: list[Image] = []
        self._task: Task[Outcome] | None = None
        # From the slowest to change to the quickest: what the analysis, the tiles and the tones
        # depend on.
        self._asked: tuple[Any, Any, Any] = (None, None, None)
        self._previewers: list[Any] = []
        self._sources: list[tuple[Image, Any]] = []
        self._shows_removed = False
        # What the preview has changed of other layers, to be put back.
        self._changed: list[tuple[Image, str, Any, Any]] = []

    @property
    def layer(self) -> Image | None:
        return self.layers[-1] if self.layers else None

    @property
    def deleted(self) -> bool:
        """Whether the user has removed one of the layers."""
        return any(layer not in self._viewer.layers for layer in self.layers)

    def update(self, sources: Sequence[Image], settings: Settings) -> None:
        """Show what has finished, and start on what has changed. Call this often."""
        if [(id(x), id(x.data)) for x in sources] != [
            (id(x), id(data)) for x, data in self._sources
        ]:
            self.close()
            self._sources = [(source, source.data) for source in sources]
        if not all(self._shows_planes(source, settings) for source in sources):
            self.close()
            self._say("The preview needs a 2D view of the image's Y and X axes.")
            return
        views = [layers.in_view(source) for source in sources]
        fixed = settings.options | dict.fromkeys(settings.adjustable)
        analysis = (
            replace(settings, options=fixed, removed=False),
            [layers.identity(x, settings) for x in sources],
        )
        places = [layers.point(self._viewer, source) for source in sources], views
        asked = analysis, places, (settings.adjustable, settings.removed)
        if self._task and self._task.running:
            if asked[0] != self._asked[0]:
                self._task.cancel()
            return
        if self._task and not self._task.cancelled:
            self._present(self._task)
        stale, self._task = bool(self._task and self._task.cancelled), None
        if asked != self._asked or stale:
            if asked[0] != self._asked[0]:
                self._previewers = []
            self._asked = asked
            self._task = self._start(sources, settings, views)

    def compare(self, original: bool) -> None:
        """Show the sources in place of the preview, or the reverse."""
        self._put_back()
        for layer in self.layers:
            layer.visible = not original
        if original or not self.layers:
            return
        sources = [source for source, _ in self._sources]
        for layer in layers.images(self._viewer):
            if layer in sources:
                # napari does not track what is in view of a layer that is not visible.
                self._change(layer, "opacity", 0)
                self._change(layer, "visible", True)
            elif RECORD_KEY in layer.metadata and layers.source_of(layer) in sources:
                self._change(layer, "visible", False)

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._remove_layers()
        self._task, self._sources = None, []
        self._asked, self._previewers = (None, None, None), []

    def _change(self, layer: Image, name: str, value: Any) -> None:
        self._changed.append((layer, name, getattr(layer, name), value))
        setattr(layer, name, value)

    def _put_back(self) -> None:
        for layer, name, before, ours in self._changed:
            if getattr(layer, name) == ours:
                setattr(layer, name, before)
        self._changed = []

    def _remove_layers(self) -> None:
        self._put_back()
        shown, self.layers = self.layers, []
        for layer in shown:
            if layer in self._viewer.layers:
                layers.remove(self._viewer, layer)

    def _shows_planes(self, source: Image, settings: Settings) -> bool:
        dims = self._viewer.dims
        across = settings.channel_axis in (source.ndim - 2, source.ndim - 1)
        return sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1] and not across

    def _start(
        self, sources: Sequence[Image], settings: Settings, views: list[tuple[slice, ...]]
    ) -> Task[Outcome]:
        snapshots, kept = [layers.snapshot(self._viewer, x) for x in sources], self._previewers

        def work(task: Task[Outcome]) -> Outcome:
            from napari_lowlight.work import preview  # It brings in torch.

            return preview(kept, snapshots, settings, views, task)

        return Task(work)

    def _present(self, task: Task[Outcome]) -> None:
        if task.result is None:
            self._say(task.problem or "")
            self._remove_layers()
            return
        results, summary = task.result
        if (removed := results[0].removed is not None) != self._shows_removed:
            self._remove_layers()
        self._shows_removed, results = removed, [each.removed or each for each in results]
        point, selected = self._viewer.dims.point, list(self._viewer.layers.selection)
        if self.layers:
            for (source, _), layer, result in zip(self._sources, self.layers, results, strict=True):
                layers.refill(layer, source, result)
        else:
            self.layers = [
                self._add(x, result) for (x, _), result in zip(self._sources, results, strict=True)
            ]
            self._viewer.layers.selection = selected
            self.compare(original=False)
        self._viewer.dims.point = point
        self._say("")
        self._show(summary)

    def _add(self, source: Image, result: Result) -> Image:
        if self._shows_removed:
            layer = layers.what_was_removed(source, result)
        else:
            helper = {layers.HELPER_KEY: "preview"}
            layer = layers.overlay(source, result, name=f"{source.name} preview", metadata=helper)
        self._viewer.layers.insert(self._viewer.layers.index(source) + 1, layer)
        return layer
