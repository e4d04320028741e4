"""The options of the Enhance widget."""

from collections.abc import Sequence

from magicgui.widgets import CheckBox, FileEdit, FloatSlider
from napari.layers import Image

from lowlight_ext.viewer import MODELS
from napari_lowlight import parts
from napari_lowlight.messages import Settings

_CONTRAST_LIMITS = "contrast limits"
_NO_CHANNELS = "none"


class Controls:
    def __init__(self) -> None:
        self.model = parts.choice(
            "Model",
            "auto is photo for RGB layers, and fluorescence for all others. "
            "A grey photograph wants photo.",
        )
        self.strength = FloatSlider(
            label="Strength",
            value=1,
            min=0,
            max=3,
            step=0.05,
            tooltip="0 leaves tones linear, 1 is the model's choice, and more lifts more",
        )
        self.denoise = CheckBox(
            value=True, text="Denoise", tooltip="Remove noise before brightening"
        )
        self.channel_axis = parts.choice(
            "Channel axis",
            "Each channel gets its own range and curve, where planes share theirs. "
            "auto takes an axis that is labelled c or channel.",
        )
        self.in_range = parts.choice(
            "Range",
            "The values that mean black and white",
            [
                ("auto", "auto"),
                ("the layer's contrast limits", _CONTRAST_LIMITS),
                ("minimum to maximum", "image"),
                ("the whole dtype", "dtype"),
            ],
        )
        self.device = parts.choice("Device", "auto takes a GPU if there is one", ["auto", "cpu"])
        self.weights = FileEdit(
            label="Weights", tooltip="A weights file to use in place of the model"
        )
        self.recipe = FileEdit(
            label="Recipe",
            filter="*.json",
            tooltip="Apply a saved analysis. It fixes the model, strength, denoising and range.",
        )
        self.main = [self.model, self.strength, self.denoise]
        self.more = [self.channel_axis, self.in_range, self.device, self.weights, self.recipe]
        self._trained = 0
        self.refresh(None)

    def refresh(self, layer: Image | None) -> None:
        """Follow the chosen layer, newly trained weights, and what a file overrides."""
        trained = [(path.name, str(path)) for path in dict.fromkeys(parts.trained_weights)]
        parts.offer(self.model, [(name, name) for name in ("auto", *MODELS)] + trained)
        if len(parts.trained_weights) > self._trained:
            self.model.value = str(parts.trained_weights[-1])
            self._trained = len(parts.trained_weights)
        sizes = layer.level_shapes[0] if layer and layer.ndim > 2 and not layer.rgb else ()
        axes = [(f"axis {axis} ({size} long)", axis) for axis, size in enumerate(sizes)]
        parts.offer(self.channel_axis, [("auto", "auto"), (_NO_CHANNELS, _NO_CHANNELS), *axes])
        free = parts.chosen_path(self.recipe) is None
        for control in (self.strength, self.denoise, self.in_range, self.weights):
            control.enabled = free
        self.model.enabled = free and parts.chosen_path(self.weights) is None

    def settings(self, layers: Sequence[Image]) -> Settings:
        in_range, axis = self.in_range.value, self.channel_axis.value
        if in_range == _CONTRAST_LIMITS:
            blacks, whites = zip(*(layer.contrast_limits for layer in layers), strict=True)
            in_range = float(min(blacks)), float(max(whites))
        return Settings(
            str(parts.chosen_path(self.weights) or self.model.value),
            round(self.strength.value, 3),
            self.denoise.value,
            None if axis == _NO_CHANNELS else axis,
            in_range,
            self.device.value,
            parts.chosen_path(self.recipe),
        )
