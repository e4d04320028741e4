"""Which channel a file with only one holds."""

import re
from collections.abc import Collection, Sequence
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
_WAVELENGTHS = (
    "340|355|365|375|385|390|395|405|440|445|458|460|470|473|475|488|491|514|515|525|532|543|546"
    "|555|561|568|590|594|605|633|635|637|638|640|642|647|660|670|680|730|785"
)
# These may as well be a well, a control or a running number. Each comes with what would show that,
# if another name had it in the same place.
_DOUBTFUL = [
    (re.compile(channel), re.compile(rival))
    for channel, rival in (
        (
            # Zeiss, Nikon, Olympus and Bio-Formats, as in _s1z03c2, _C001T001 and - C=0.
            r"(?i)(?:[\W_]|(?<![a-z])(?:[btzsm]|xy)\d+)(c=?0{0,2}[0-8])(?=$|[\W_]|(?:[mtxz]|xy)\d)",
            r"(?i)[a-z]=?\d+",
        ),
        (rf"(?i)(?<![a-z\d.])({_WAVELENGTHS})(?: ?nm)?(?![a-z\d])", r"\d+"),
    )
]
_WELL = re.compile(r"C\d\d")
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
    stated = _stated(series)
    if stated and not _NUMBERED.fullmatch(stated):
        return stated
    if pattern is None:
        return _from_name(path) or stated
    found = pattern.search(path.name) or pattern.search(path.absolute().as_posix())
    if not (channel := (found and found[1]) or stated):
        raise ValueError(f"channel_pattern '{pattern.pattern}' finds no channel in its name")
    return channel


def open_stem(path: Path, series: Series) -> str:
    """Return the name for `channels_among`, or an empty one if the channel is known for sure."""
    stated = _stated(series)
    return "" if (stated and not _NUMBERED.fullmatch(stated)) or _from_name(path) else _stem(path)


def channels_among(images: Sequence[tuple[str, str]], known: Collection[str]) -> list[str]:
    """Return the channel of each image, given what it shows alone and its `open_stem`.

    `known` are the channels of a recipe that they are to get, which go before any guess.
    """
    stems = {stem for _, stem in images if stem}
    guesses: dict[str, str] = {}
    recognised: dict[str, str] = {}
    for pattern, rival in _DOUBTFUL:
        found = {stem: last for stem in stems for last in list(pattern.finditer(stem))[-1:]}
        recognised = {stem: m[1] for stem, m in found.items() if m[1] in known} | recognised
        starts = {stem[: match.start(1)] for stem, match in found.items()}
        others = stems - found.keys()
        is_rivalled = any(s[: m.start()] in starts for s in others for m in rival.finditer(s))
        is_one_row = len(starts) == 1 and all(_WELL.fullmatch(m[1]) for m in found.values())
        if len(found) > 1 and not is_rivalled and not is_one_row:
            guesses |= {stem: match[1] for stem, match in found.items()}
            stems = others
    return [
        recognised.get(stem) or (alone if alone in known else guesses.get(stem, alone))
        for alone, stem in images
    ]


def _stated(series: Series) -> str:
    stated = series.channel_names[0].strip() if len(series.channel_names) == 1 else ""
    return "" if _PLACEHOLDER.fullmatch(stated) else stated


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.ome$", "", path.stem)


def _from_name(path: Path) -> str:
    stem = _stem(path)
    # ImageXpress puts a small picture, on another scale, beside each file.
    thumbnail = " thumbnail" if "_thumb" in stem.lower() else ""
    for instrument in _INSTRUMENTS:
        if found := instrument.findall(stem):
            return found[-1] + thumbnail
    dyes = _DYES.findall(stem.lower())
    return dyes[-1].upper() + thumbnail if dyes else ""
