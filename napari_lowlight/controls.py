"""The options of the Enhance widget."""

from collections.abc import Sequence
from typing import Any

from magicgui.widgets import CheckBox, FileEdit, FloatSlider
from napari.layers import Image

from lowlight_ext.viewer import AXIS_LETTERS, CONTRAST_LIMITS, MODELS
from napari_lowlight import parts
from napari_lowlight.messages import Settings

_NONE = "none"


def _slider(label: str, most: float, tooltip: str) -> FloatSlider:
    return FloatSlider(label=label, value=1, min=0, max=most, step=0.05, tooltip=tooltip)


class Controls:
    def __init__(self) -> None:
        self.model = parts.choice(
            "Model",
            "auto is photo for RGB photographs, and fluorescence for all else. "
            "A grey photograph wants photo.",
        )
        self.strength = _slider(
            "Strength", 3, "0 leaves tones linear, 1 is the model's choice, and more lifts more"
        )
        self.denoise = _slider("Denoise", 1, "How much of the noise goes")
        self.shadows = _slider("Shadows", 2, "How much a photo's dark regions rise beyond the rest")
        self.channel_axis = parts.choice(
            "Channel axis",
            "Each channel gets its own range and curve, where planes share theirs. auto takes an "
            "axis that is labelled c or channel, or that the layer's file calls so.",
        )
        self.together = CheckBox(
            value=True,
            text="One recipe for all layers",
            tooltip="Adjust layers of one channel alike, so that they can be compared",
        )
        self.removed = CheckBox(
            text="Show what was removed",
            tooltip="The original less the denoised image. It should show noise and no structure.",
        )
        self.denoise_only = CheckBox(
            text="Denoise only", tooltip="Keep the tones, and the input's units"
        )
        self.dtype = parts.choice(
            "Output type",
            "float32 keeps what is finer than one count",
            [("the input's", _NONE), *((name, name) for name in ("float32", "uint16", "uint8"))],
        )
        self.stack_axis = parts.choice(
            "Stack axis",
            "Other planes help to denoise: the neighbours along Z, and the mean of many frames "
            "along time or an axis with no name. Label an axis z to make it Z. auto takes both.",
        )
        self.in_range = parts.choice(
            "Range",
            "The values that mean black and white",
            [
                ("auto", "auto"),
                ("the layer's contrast limits", CONTRAST_LIMITS),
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
            tooltip="Apply a saved analysis. It fixes the model, the sliders and the ranges.",
        )
        self.main = [
            self.model,
            self.strength,
            self.denoise,
            self.denoise_only,
            self.shadows,
            self.channel_axis,
            self.stack_axis,
        ]
        self.more = [
            self.dtype,
            self.in_range,
            self.device,
            self.weights,
            self.recipe,
        ]
        self._trained = 0
        self.refresh([])

    def refresh(self, layers: Sequence[Image]) -> None:
        """Follow the chosen layers, newly trained weights, and what a file overrides."""
        trained = [(path.name, str(path)) for path in dict.fromkeys(parts.trained_weights)]
        parts.offer(self.model, [(name, name) for name in ("auto", *MODELS)] + trained)
        if len(parts.trained_weights) > self._trained:
            self.model.value = str(parts.trained_weights[-1])
            self._trained = len(parts.trained_weights)
        first = layers[0] if layers else None
        sizes = first.level_shapes[0].tolist() if first and first.ndim > 2 else []
        axes = [(f"axis {axis} ({size} long)", axis) for axis, size in enumerate(sizes)]
        fixed = [("auto", "auto"), (_NONE, _NONE)]
        grey_stack = bool(first and sizes and not first.rgb)
        parts.offer(self.channel_axis, [*fixed, *axes * grey_stack])
        parts.offer(self.stack_axis, [*fixed, *axes[:-2]])

        parts.reveal(self.channel_axis, grey_stack and not all(map(_names_its_sliders, layers)))
        parts.reveal(self.stack_axis, bool(sizes))
        parts.reveal(self.together, len(layers) > 1)
        photo = self.model.value == "photo" or (
            self.model.value == "auto" and any(x.rgb for x in layers)
        )
        parts.reveal(self.shadows, photo or self._model() not in ("auto", *MODELS))
        free = parts.chosen_path(self.recipe) is None
        for control in (
            self.denoise,
            self.denoise_only,
            self.dtype,
            self.stack_axis,
            self.in_range,
            self.weights,
        ):
            control.enabled = free
        self.strength.enabled = self.shadows.enabled = free and not self.denoise_only.value
        self.model.enabled = free and parts.chosen_path(self.weights) is None

    def can_adapt(self, layers: Sequence[Image]) -> bool:
        """A recipe fixes the model, and a photo's cannot adapt."""
        if parts.chosen_path(self.recipe) or self._model() in {*MODELS} - {"fluorescence"}:
            return False
        return self._model() != "auto" or not any(layer.rgb for layer in layers)

    def settings(self) -> Settings:
        channel_axis, stack_axis, dtype = (
            None if box.value == _NONE else box.value
            for box in (self.channel_axis, self.stack_axis, self.dtype)
        )
        options: dict[str, Any] = {
            "model": self._model(),
            "strength": 0 if self.denoise_only.value else round(self.strength.value, 3),
            "denoise": round(self.denoise.value, 3),
            "shadows": round(self.shadows.value, 3),
            "stack_axis": stack_axis,
            "in_range": self.in_range.value,
            "preserve_range": self.denoise_only.value,
            "dtype": dtype,
        }
        recipe = parts.chosen_path(self.recipe)
        return Settings(
            options,
            channel_axis,
            self.device.value,
            recipe,
            self.together.value,
            self.removed.value,
        )

    def _model(self) -> str:
        return str(parts.chosen_path(self.weights) or self.model.value)


def _names_its_sliders(layer: Image) -> bool:
    return all(str(label).lower() in AXIS_LETTERS for label in layer.axis_labels[:-2])
