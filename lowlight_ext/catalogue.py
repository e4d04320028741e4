"""The shipped weights. This imports nothing heavy, as the command's help lists the names."""

from pathlib import Path

# A file is named by its model and the start of its hash. One that has shipped stays for ever, as
# stored recipes name it; this table says which a model's plain name means today.
DEFAULTS = {
    "photo": "33f64698d956",
    "fluorescence": "276bff12b85f",
    "selfennet": "8127fd0ec1cb",
    "polynet": "7cec2d4d96c9",
}
# Only an analysis needs these, so no recipe names them.
NOISE_ESTIMATOR, COLOUR_NOISE_ESTIMATOR = "noise-d5af8d48149d", "colour-noise-461cf330d271"
MODELS = tuple(DEFAULTS)
_FILES = {path.stem: path for path in (Path(__file__).parent / "networks/weights").iterdir()}


def by_name(name: str) -> Path | None:
    """Find a model's default weights, or those of a name such as photo-c229c4e0181a."""
    return _FILES.get(f"{name}-{DEFAULTS[name]}" if name in DEFAULTS else name)


def by_hash(model: str, digest: str) -> str | None:
    """Return the name of the shipped weights with this hash, if there are any."""
    name = f"{model}-{digest[:12]}"
    return name if name in _FILES else None
