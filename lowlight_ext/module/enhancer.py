"""`Enhancer`, and the op that analyses its images."""

import contextlib
import json
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowlight_ext.engine import running
from lowlight_ext.image.axes import Layout
from lowlight_ext.methods import METHODS, FluorescenceMethod, PhotoMethod, load_method
from lowlight_ext.module.fluorescence import FluorescenceForm
from lowlight_ext.module.form import Form, Settings, normalised, stacked
from lowlight_ext.module.papers import PlainForm
from lowlight_ext.module.photo import PhotoForm
from lowlight_ext.networks.store import load_network, stored_name
from lowlight_ext.options import ModelName, Options
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.plan import Plan

_FORMS: dict[str, type[Form[Any]]] = {
    PhotoMethod.name: PhotoForm,
    FluorescenceMethod.name: FluorescenceForm,
}
_OPTIONS = ("strength", "denoise", "shadows", "preserve_range", "noise", "in_range")
_CPU = torch.device("cpu")


class Enhancer(nn.Module):
    """`enhance` as a module, for N×C×H×W floats on any device.

    Each image is analysed on its own. Gradients reach the input, and take what that analysis has
    decided as fixed. The weights are frozen.

    Parameters
    ----------
    model : name or weights file
        "fluorescence" takes each channel on its own, in any units. The others take RGB or grey,
        from 0 to 1.
    **options
        Those of `enhance`: `strength`, `denoise`, `shadows` and `preserve_range`, and `noise` and
        `in_range`, which hold for all channels alike.

    Examples
    --------
    >>> import torch
    >>> dark = torch.rand(2, 3, 64, 80).div(8).requires_grad_()
    >>> Enhancer("photo")(dark).mean().backward()
    >>> dark.grad.shape
    torch.Size([2, 3, 64, 80])
    """

    def __init__(self, model: ModelName = PhotoMethod.name, **options: Any) -> None:
        super().__init__()
        if unknown := options.keys() - set(_OPTIONS):
            raise TypeError(f"unknown option {min(unknown)}: pass any of {', '.join(_OPTIONS)}")
        network = load_network(model)
        if network.is_earlier:
            raise ValueError(
                f"model: {model} has the earlier architecture of photo, which only enhance runs"
            )
        named = Options.checked(model=model).model
        self.options = Options.checked(model=stored_name(named), dtype="float32", **options)
        for name in ("noise", "in_range"):
            if not isinstance(given := getattr(self.options, name), str) and len(given) > 1:
                raise ValueError(f"{name} holds for all channels of an Enhancer: pass one")
        self.architecture, self.colour = network.architecture, METHODS[network.architecture].colour
        self.form = _FORMS.get(self.architecture, PlainForm)(network, self.options)
        self._described = json.dumps(asdict(self.options))
        self.requires_grad_(False).eval()

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Like torch's losses it computes in float32, also within a model that is cast."""
        return super()._apply(lambda x: x.to(fn(x).device), recurse)

    def forward(self, images: Tensor) -> Tensor:
        """Return the images enhanced, in their dtype."""
        if not isinstance(images, Tensor) or not images.is_floating_point():
            kind = getattr(images, "dtype", type(images).__name__)
            raise TypeError(f"images must be a tensor of floats from 0 to 1, not {kind}")
        if images.ndim != 4 or (self.colour and images.shape[1] not in (1, 3)):
            wanted = "N×3×H×W or N×1×H×W" if self.colour else "N×C×H×W"
            raise ValueError(f"images must be {wanted}, not {tuple(images.shape)}")
        is_traced, kind = torch.compiler.is_compiling(), images.device.type
        if not is_traced and not images.numel():
            return images.clone()
        given = images.float() if self.colour else images.float().flatten(0, 1)[:, None]
        is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if is_cast else contextlib.nullcontext():
            if is_traced or (given.requires_grad and torch.is_grad_enabled()):
                result = self._in_torch(given)
            else:
                result = _tile_by_tile(given, self.options)
        return result.reshape(images.shape).to(images.dtype)

    def _in_torch(self, images: Tensor) -> Tensor:
        settings, finite = self._settings(images.detach()), images.isfinite()
        # As in `enhance`, what is not finite passes through, and spoils nothing else.
        filled = images.where(finite, settings["range"][:, :1, None, None])
        return self._toned(filled, settings).where(finite, images)

    def _toned(self, images: Tensor, settings: Settings) -> Tensor:
        toned, options = self.form(images, settings), self.options
        toned = toned.mean(1, keepdim=True) if toned.shape[1] > images.shape[1] else toned
        black, white = settings["range"][..., None, None].split(1, dim=1)
        if options.keeps_tones:  # What lies beyond the range stays.
            seen = normalised(images, settings)
            seen = (
                seen.clamp_min(0).minimum(1 / settings.get("scale", white / white))
                if self.colour
                else seen
            )
            return images + (toned - seen) * (white - black)
        toned = toned.clamp(0, 1)
        return black + toned * (white - black) if options.preserve_range else toned

    def _settings(self, images: Tensor) -> Settings:
        shapes = _shapes(self.architecture)
        if not torch.compiler.is_exporting() or not torch.onnx.is_in_onnx_export():
            return dict(
                zip(shapes, _analyse(images, self.architecture, self._described), strict=True)
            )
        if (self.options.noise, self.options.in_range) != ("auto", "auto"):
            raise ValueError("an ONNX model measures its noise and its range: pass neither")
        return stacked([self.form.measured(image) for image in images], shapes)


def _shapes(architecture: str) -> dict[str, tuple[int, ...]]:
    return {"range": (2,), **_FORMS.get(architecture, PlainForm).shapes}


def _plans(images: Tensor, options: Options, device: torch.device) -> Any:
    """Yield each image as an array, with the plan that `enhance` has for it."""
    colours = load_method(options.model, device).colour and images.shape[1] == 3
    for pixels in images.numpy(force=True):
        image = pixels, Layout.named(pixels.shape, "SYX" if colours else "CYX")
        yield pixels, Plan.of(make_recipe([image], 1, options, device), image, device=str(device))


def _tile_by_tile(images: Tensor, options: Options) -> Tensor:
    """Without gradients, the engine is faster, and needs less memory."""
    results = np.empty(images.shape, np.float32)
    for (pixels, plan), result in zip(_plans(images, options, images.device), results, strict=True):
        loop.run(plan, pixels, result)
    return torch.from_numpy(results).to(images.device)


@torch.library.custom_op("lowlight_ext::analyse", mutates_args=())
def _analyse(images: Tensor, architecture: str, described: str) -> list[Tensor]:
    """To a compiler it is one step, where it would be a few thousand on single numbers."""
    options, found = Options.checked(**json.loads(described)), []
    for pixels, plan in _plans(images, options, _CPU):
        _, group = next(plan.groups(plan.layout.whole))
        with running(_CPU):
            own = _FORMS.get(architecture, PlainForm).settled(plan.method, pixels, group)
        found.append({"range": group.ranges[0], **own})
    return [each.to(images.device) for each in stacked(found, _shapes(architecture)).values()]


@_analyse.register_fake
def _(images: Tensor, architecture: str, described: str) -> list[Tensor]:
    return [images.new_empty(images.shape[0], *shape) for shape in _shapes(architecture).values()]
