"""Units of length and time, which each format spells in its own way."""

import math
import re

from lowlight_ext.formats.document import Step

# Each symbol's name in OME-Zarr, and its size in metres or seconds.
LENGTHS = {
    "pm": ("picometer", 1e-12),
    "Å": ("angstrom", 1e-10),
    "nm": ("nanometer", 1e-9),
    "µm": ("micrometer", 1e-6),
    "mm": ("millimeter", 1e-3),
    "cm": ("centimeter", 1e-2),
    "in": ("inch", 0.0254),
    "m": ("meter", 1.0),
    "km": ("kilometer", 1e3),
}
TIMES = {
    "ns": ("nanosecond", 1e-9),
    "µs": ("microsecond", 1e-6),
    "ms": ("millisecond", 1e-3),
    "s": ("second", 1.0),
    "min": ("minute", 60.0),
    "h": ("hour", 3600.0),
    "d": ("day", 86400.0),
}
_SYMBOLS = {name: symbol for symbol, (name, _) in (LENGTHS | TIMES).items()} | {
    **dict.fromkeys(["micron", "um", "\N{GREEK SMALL LETTER MU}m"], "µm"),
    "us": "µs",
    "msec": "ms",
    "sec": "s",
    "hr": "h",
}


def symbol(unit: object) -> str | None:
    """Return the symbol of a unit, or None for pixels and for what is unknown."""
    # ImageJ escapes all that is not ASCII.
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit)).strip()
    if text in LENGTHS | TIMES:
        return text
    return _SYMBOLS.get(text.lower().replace("metre", "meter").removesuffix("s")) or _SYMBOLS.get(
        text
    )


def steps(unit: str | None, **sizes: float | None) -> dict[str, Step]:
    """Return a step for each axis whose size was measured. Metres become micrometres."""
    factor, unit = (1e6, "µm") if unit == "m" else (1, unit)
    # Twelve digits shed what the factor adds in binary.
    found = {axis: float(f"{abs(float(size or 0)) * factor:.12g}") for axis, size in sizes.items()}
    return {axis: Step(size, unit) for axis, size in found.items() if 1e-12 < size < math.inf}


def sensible(found: dict[str, Step]) -> dict[str, Step]:
    """Leave out steps that no OME format accepts, such as seconds along Z."""
    return {
        axis: step
        for axis, step in found.items()
        if 0 < abs(step.size) < math.inf
        and step.unit in (None, *(TIMES if axis == "T" else LENGTHS))
    }


def name(unit: str) -> str:
    return (LENGTHS | TIMES)[unit][0]


def per_inch(step: Step | None) -> float | None:
    if step is None or step.unit not in LENGTHS or not step.size > 0:
        return None
    return LENGTHS["in"][1] / (step.size * LENGTHS[step.unit][1])
