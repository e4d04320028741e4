"""What an analysis decides. A `Recipe` stores it, and `wording` puts it into words."""

from dataclasses import dataclass

from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.options import Options
from lowlight_ext.version import __version__


@dataclass(frozen=True)
class Decisions:
    """The fields of a recipe.

    Attributes
    ----------
    options
        The model's name or path, and the other options that the analysis was given.
    architecture, model_hash
        Of the weights. A recipe applies with these weights only.
    input_dtype
        Of the analysed images.
    colour
        Whether the channels are red, green and blue, which share a curve.
    ranges
        For each channel, the input values that become black and white.
    noise
        For each channel, the standard deviation of its background, or 0 if it was not measured.
    curves
        The model's parameters for each channel, or for all of a colour image.
    clipped
        The share of the analysed sample that lies beyond the ranges.
    version
        Of lowlight-ext.
    neighbours, neighbours_along
        How many planes on either side helped to denoise a plane at most, and along what.
    channel_names
        Empty, unless ranges go to channels by name.
    compressed
        The share that lies beyond white too, but on a shoulder of the curve, and is not clipped.
    colour_managed
        Whether a file that states another colour space is shown to the model as sRGB.
    frames, frames_along
        The mean of how many frames helped to denoise a frame at most, and along what.
    averages_time
        False in recipes of earlier formats, which take neighbours along time too.
    axes
        A letter for each, if Z or time was named. An array of as many axes is read so.
    removed
        The root mean square of what denoising took, over that of the measured noise.
    put_back
        The share of the image where some of that was too large to be noise, and came back.
        Both are None if nothing was measured.
    """

    options: Options
    architecture: str
    model_hash: str
    input_dtype: str
    colour: bool
    ranges: tuple[Range, ...]
    noise: tuple[float, ...]
    curves: tuple[Parameters, ...]
    clipped: float
    version: str = __version__
    neighbours: int = 0
    neighbours_along: str = ""
    channel_names: tuple[str, ...] = ()
    compressed: float = 0.0
    colour_managed: bool = False
    frames: int = 0
    frames_along: str = ""
    averages_time: bool = True
    axes: str = ""
    removed: float | None = None
    put_back: float | None = None
