"""`Stream`, for a camera's or a video's frames."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from lowlight_ext.engine import choose_device, running
from lowlight_ext.image.axes import Layout, check_image, named_layout
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.methods import automatic
from lowlight_ext.options import ModelName, Options, TileSize, check_tile_size
from lowlight_ext.pipeline import following, loop, rendering, surveys, tally
from lowlight_ext.pipeline.analysis import Input, make_recipe
from lowlight_ext.pipeline.fit import with_options
from lowlight_ext.pipeline.following import Change, Look, Seen
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recent import RecentMean
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.steadying import Steadying

_FOR_PHOTOS = automatic(is_photo=True)
_MEASURED_EVERY, _NEW_LIGHT = 4, 0.02  # So many frames, at a cut, and if the light changes so much.


class Stream:
    """Enhances frame after frame, each from itself and earlier ones, in constant memory.

    Exposure follows the light: smoothly, and at once at a cut. Where frames agree within their
    noise, they are averaged. A frame of another size or dtype starts anew.

    Parameters
    ----------
    model : name or weights file
        As for `enhance`. "auto" is decided by the first frame.
    recipe : Recipe
        Fixes the exposure and the noise, so that brightness can be compared between frames.
    axes, tile_size, device, **options
        As for `enhance`, for one frame.

    Attributes
    ----------
    recipe : Recipe or None
        As it was applied to the last frame.

    Examples
    --------
    >>> from skimage import data
    >>> stream = Stream()
    >>> frames = [data.rocket()[:120, shift : shift + 160] // 4 for shift in range(3)]
    >>> [stream(frame).shape for frame in frames]
    [(120, 160, 3), (120, 160, 3), (120, 160, 3)]
    """

    def __init__(
        self,
        model: ModelName = _FOR_PHOTOS,
        *,
        recipe: Recipe | None = None,
        axes: str | None = None,
        tile_size: TileSize = "auto",
        device: str = "auto",
        **options: Any,
    ) -> None:
        check_tile_size(tile_size)
        if recipe is not None:
            recipe = with_options(
                recipe, options | ({"model": model} if model != _FOR_PHOTOS else {})
            )
        self._options = recipe.options if recipe else Options.checked(model=model, **options)
        self._fixed, self._axes, self._tile_size = recipe, axes, tile_size
        self._device, self._kind = str(choose_device(device)), None
        self.recipe: Recipe | None = None
        self.reset()

    def reset(self) -> None:
        """Forget all earlier frames."""
        self._state: tuple[Look, Look, Seen] | None = None
        self._count, self._recent, self._steadying = 0, RecentMean(), Steadying()

    def __call__(self, frame: ArrayLike) -> NDArray[Any]:
        """Return the frame enhanced. It is not modified, and not kept."""
        pixels = np.asanyarray(frame)
        check_image(pixels)
        if (kind := (pixels.shape, pixels.dtype)) != self._kind:
            self.reset()
            self._kind = kind  # type: ignore[assignment]
        channel_axis = self._options.channel_axis
        image = pixels, named_layout(pixels.shape, self._axes, channel_axis) if self._axes else None
        look = self._followed(image)
        plan = self._plan(look.recipe, image)
        result = (np.ma.empty if np.ma.isMaskedArray(pixels) else np.empty)(kind[0], plan.dtype)
        source, whole = self._averaged(plan, pixels), plan.layout.whole
        counts = loop.fill(plan, source, result, whole, surveyed=look.surveyed)
        self.recipe = tally.applied(plan, counts, whole)
        if plan.method.white_from_dtype and not self._fixed:
            self._steady(plan, result)
        return result

    def _plan(self, recipe: Recipe, image: Input) -> Plan:
        plan = Plan.of(recipe, image, self._tile_size, self._device)
        if plan.layout.planes > 1:
            raise ValueError(
                f"a Stream takes one frame at a time, but shape {plan.layout.shape} holds "
                f"{plan.layout.planes}: pass each in turn, or name the axes"
            )
        return plan

    def _measured(self, image: Input) -> tuple[Look, Layout]:
        """Return the look that a frame would get alone."""
        options = self._options
        if self._state:
            options = replace(options, model=self._state[0].recipe.model)
        recipe = self._fixed or make_recipe([image], 1, options, torch.device(self._device))
        plan = self._plan(recipe, image)
        layout, surveyed = plan.layout, None
        if strides := plan.needs.survey_strides:
            mosaics = (surveys.mosaic(image[0], layout, layout.whole, each) for each in strides)
            surveyed = rendering.survey(plan, layout.whole, *mosaics)
        return Look(recipe, surveyed), layout

    def _followed(self, image: Input) -> Look:
        if self._state is None:
            look, self._layout = self._measured(image)
        layout = self._layout
        small = following.small_copy(layout.to_batch(np.asanyarray(image[0]))[:, : layout.channels])
        if self._state is None:
            self._state = look, look, Seen(small, look.shown(small, self._device))
            return look
        (look, goal, before), self._count = self._state, self._count + 1
        now = look.shown(small, self._device)
        change = Change.between(before, Seen(small, now))
        if self._count % _MEASURED_EVERY == 0 or change.freedom or abs(change.light) > _NEW_LIGHT:
            goal = self._measured(image)[0]
        share = change.share_allowed(now, goal.shown(small, self._device))
        with running(torch.device(self._device)):
            look = look.towards(goal, share)
        self._state = look, goal, Seen(small, look.shown(small, self._device))
        return look

    def _steady(self, plan: Plan, result: NDArray[Any]) -> None:
        assert self._state is not None
        given, layout = plan.recipe.ranges, plan.layout
        shown = given if plan.recipe.options.preserve_range else [(0, dtype_white(plan.dtype))]
        planes = layout.to_batch(result)[:, : layout.channels]
        with running(torch.device("cpu")):
            self._steadying.apply(self._state[2].small, given, planes, shown)

    def _averaged(self, plan: Plan, pixels: NDArray[Any]) -> NDArray[Any]:
        recipe, layout = plan.recipe, plan.layout
        if not (recipe.options.denoise and all(curve.denoises() for curve in recipe.curves)):
            self._recent.forget()
            return pixels
        batch = layout.to_batch(pixels).astype(np.result_type(pixels.dtype, np.float32))
        planes = torch.from_numpy(np.ma.getdata(batch))[:, : layout.channels]
        with running(torch.device("cpu")):
            self._recent.add(planes, recipe.noise)
        return layout.from_batch(batch, layout.whole)
