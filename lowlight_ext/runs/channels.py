"""Which channel a file with only one holds."""

import re
from pathlib import Path

from lowlight_ext.formats.document import Series

_INSTRUMENTS = [
    re.compile(pattern)
    for pattern in (
        # MetaMorph and ImageXpress, which may go on with a name or an identifier.
        r"_(w\d)(?=$|\D|[0-9A-F]{8}-)",
        r"-(ch\d+)sk\d",  # Harmony
        r"(?i)[_-](ch\d+)(?![a-z])",  # Leica and Keyence
        r"Z\d+(C\d+)$",  # Yokogawa
        r"f\d+(d\d)$",  # Cellomics
        r"\bwv (.+?)(?: z \d+| time \d+.*)?\)",  # IN Cell
        r"_(channel\d+)_",  # Micro-Manager
        r"--(C\d+)$",  # Leica's screens
        r"^(?:[A-Z]{3}_)?(C\d)-",  # ImageJ, also after a projection
    )
]
_DYES = re.compile(
    r"(?<![a-z0-9])(dapi|hoechst|draq[57]|fitc|tritc|e?[gycbr]fp|mcherry|mscarlet|mneongreen"
    r"|tdtomato|dsred|cy[2357](?:\.5)?|texas ?red|txred|(?:alexa|af|atto) ?\d{3}|rhodamine"
    r"|phalloidin|brightfield|bf|dic|phase)(?![a-z0-9])"
)
# What programs write when nobody has named the channel.
_PLACEHOLDER = re.compile(r"(?i)(default|mono|gr[ae]y|none|unknown|c(h|hannel)?[ :_0-]*)?")
# Each part of an image that was split may be its own first channel.
_NUMBERED = re.compile(r"(?i)c(h|hannel)?[ :_\d-]+")


def checked_pattern(pattern: str | None) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    advice = "channel_pattern must be a regular expression with a group, such as '_(w\\d)'"
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ValueError(f"{advice}: {error}") from error
    if not compiled.groups:
        raise ValueError(f"{advice}, but '{pattern}' has none")
    return compiled


def channel_of(path: Path, series: Series, pattern: re.Pattern[str] | None) -> str:
    """Return the name of the channel, or an empty one if nothing tells."""
    stated = series.channel_names[0].strip() if len(series.channel_names) == 1 else ""
    if _PLACEHOLDER.fullmatch(stated):
        stated = ""
    if stated and not _NUMBERED.fullmatch(stated):
        return stated
    if pattern is None:
        return _from_name(path) or stated
    found = pattern.search(path.name) or pattern.search(path.absolute().as_posix())
    if not (channel := (found and found[1]) or stated):
        raise ValueError(f"channel_pattern '{pattern.pattern}' finds no channel in its name")
    return channel


def _from_name(path: Path) -> str:
    stem = re.sub(r"(?i)\.ome$", "", path.stem)
    # ImageXpress puts a small picture, on another scale, beside each file.
    thumbnail = " thumbnail" if "_thumb" in stem.lower() else ""
    for instrument in _INSTRUMENTS:
        if found := instrument.findall(stem):
            return found[-1] + thumbnail
    dyes = _DYES.findall(stem.lower())
    return dyes[-1].upper() + thumbnail if dyes else ""
