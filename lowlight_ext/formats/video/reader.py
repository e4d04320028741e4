"""Reads a video as upright sRGB frames, which are decoded as they are asked for."""

import bisect
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition
from av.video.reformatter import Colorspace, VideoReformatter
from numpy.typing import NDArray

from lowlight_ext.formats.document import Document, Series, Step, parse_record
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.photos.picture import MOST_PIXELS, too_large
from lowlight_ext.formats.video.clip import EXACTLY, RECORD_TAG, Clip
from lowlight_ext.formats.views import stacked
from lowlight_ext.image.colour_space import ColourSpace, profile_for
from lowlight_ext.image.managed import InSrgb

_FORMATS = "mov,matroska,avi"  # Others, such as playlists, could lead to further files or hosts.
_UNSPECIFIED, _HD = 2, 720  # Players take the matrix of HD from that height on.
_HDR_PEAK = 1000 / 203  # The brightest of common displays, over white.
_SEGMENT = bytes.fromhex("18538067")  # The ID of the element that holds all of a Matroska file.
_SLACK = 0.25  # Seconds by which an intact file's packets may end before its stated length.
_MOST_HIDDEN = 2  # Packets in a row that show nothing, as VP9's references do. More are damage.
_CURSORS = 2  # The means of a time-lapse are read ahead of its frames.


def opened(path: Path) -> InputContainer:
    options = {"format_whitelist": _FORMATS}
    return av.open(str(path.absolute()), container_options=options)


def read(path: Path, resources: ExitStack) -> Document:
    container = resources.enter_context(opened(path))
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        raise ContentError("it holds no video")
    stream = videos[0]
    if not stream.codec_context or not stream.time_base:
        raise ContentError("its video is in a codec that cannot be read")
    if stream.codec_context.width * stream.codec_context.height > MOST_PIXELS:
        raise too_large()
    frames = _Frames(path, stream.index, _stamps(path, container, stream), resources)
    first, samples, stamps = frames.first, frames.shape[2:], frames.stamps
    shape, unit = (len(stamps) - 1, *frames.shape), 1 * stream.time_base
    pixels: Any = stacked(shape, frames.dtype, 1, lambda at, rest: frames[at[0]][rest])
    left_out = [f"video {number}" for number in range(2, len(videos) + 1)]
    left_out += ["its alpha"] * any(each.is_alpha for each in first.format.components)
    left_out += ["its interlacing, as fields are woven into frames"] * bool(first.interlaced_frame)
    if samples and (
        space := ColourSpace.of(profile_for(first.color_primaries, first.color_trc, 3))
    ):
        pixels = InSrgb(pixels, space, 3, frames.dtype, _HDR_PEAK if space.hdr else 1)
        left_out += ["its HDR, as highlights are compressed"] * bool(space.hdr)
    seconds = (stamps[-1] - stamps[0]) * unit / shape[0]
    tags = {name.lower(): text for name, text in container.metadata.items()}
    series = Series(
        pixels,
        "TYXS"[: len(shape)],
        colour=bool(samples),
        steps={"T": Step(float(seconds), "s")},
        times=tuple(float(stamp * unit) for stamp in stamps[:-1]),
        record=parse_record(tags.get(RECORD_TAG, "").rpartition("\n")[2]),
    )
    aspect = (Fraction(1) * (stream.sample_aspect_ratio or 1)) ** (
        -1 if frames.is_transposed else 1
    )
    clip = Clip(path, stamps, unit, 1 * (stream.guessed_rate or 1 / seconds), aspect, tags)
    return Document("video", [series], clip, left_out=tuple(left_out), from_camera=True)


def _stamps(path: Path, container: InputContainer, stream: av.VideoStream) -> list[int]:
    """Go through all packets, which is quick, as no header can be trusted with their number."""
    stamps, length, end, kind = set(), 0, 0.0, container.format.name
    try:
        for packet in container.demux():
            stamp = packet.dts if kind == "avi" or packet.pts is None else packet.pts
            if stamp is None or not packet.size or not packet.time_base:
                continue
            if packet.is_corrupt:
                raise _damaged(stamp * packet.time_base)
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index == stream.index and not packet.is_discard:
                stamps.add(stamp)
                length = packet.duration or length
    except av.FFmpegError as error:
        raise _damaged(end) from error
    assert stream.time_base is not None
    if kind.startswith("mov"):  # An edit list may leave out any part, so lengths say nothing.
        size = path.stat().st_size
        is_cut = any(each.pos + each.size > size for each in stream.index_entries)
    else:
        promised = stream.frames * stream.time_base * (kind == "avi")
        is_cut = end < max(float(promised), (container.duration or 0) / av.time_base) - _SLACK
    if not stamps or is_cut or (kind.startswith("matroska") and _lacks_its_end(path)):
        raise _damaged(max(stamps, default=0) * stream.time_base)
    return [*sorted(stamps), max(stamps) + (length or 1)]


def _lacks_its_end(path: Path) -> bool:
    """FFmpeg only logs that. A Matroska file states its size, unless it was recorded live."""
    with path.open("rb") as file:
        before, found, rest = file.read(256).partition(_SEGMENT)
    width = 9 - int.from_bytes(rest[:1]).bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return size != unknown and len(before + found) + width + size > path.stat().st_size


def _damaged(seconds: Fraction | float) -> ContentError:
    minutes, rest = divmod(max(float(seconds), 0), 60)
    return ContentError(f"it is cut short or damaged at {minutes:.0f}:{rest:05.2f}")


class _Cursor:
    """Decodes from the start. After a seek, open groups of pictures give wrong frames."""

    def __init__(self, path: Path, index: int, stamps: list[int]) -> None:
        self.container, self._stamps = opened(path), stamps
        stream: Any = self.container.streams[index]
        context = stream.codec_context
        context.thread_type, context.options = "AUTO", {"err_detect": "explode"}
        self._frames: Iterator[av.VideoFrame] = self.container.decode(stream)
        self._unit, self._decoded, self.asked = stream.time_base, -1, 0
        self.frame = self._ahead = self._next()

    def advance(self, number: int) -> av.VideoFrame:
        """Return what is on the screen at that stamp."""
        self.asked = number
        while self._decoded < number:
            self.frame, before = self._ahead, self._decoded
            self._ahead = self._next()
            if self._decoded - before > _MOST_HIDDEN + 1:
                raise _damaged(self._stamps[before + 1] * self._unit)
        return self._ahead if self._decoded == number else self.frame

    def _next(self) -> av.VideoFrame:
        failure = _damaged(self._stamps[self._decoded + 1] * self._unit)
        try:
            frame = next(self._frames, None)
        except av.FFmpegError as error:
            raise failure from error
        if frame is None and self._decoded >= 0:
            self._decoded = len(self._stamps) - 1
            return self._ahead
        if frame is None or frame.is_corrupt:
            raise failure
        # AVI has its stamps only in the order of storage.
        if self.container.format.name == "avi" or frame.pts is None:
            self._decoded += 1
        else:
            self._decoded = bisect.bisect_left(self._stamps, frame.pts, hi=len(self._stamps) - 2)
        return frame

    @property
    def skipped(self) -> int:
        """At the start, how many stamps came before the first frame that can be decoded."""
        return self._decoded


class _Frames:
    def __init__(self, path: Path, index: int, stamps: list[int], resources: ExitStack) -> None:
        start = _Cursor(path, index, stamps)
        start.container.close()
        self.first, self.stamps = start.frame, stamps[start.skipped :]
        self._start = partial(_Cursor, path, index, self.stamps)
        self._cursors: list[_Cursor] = []
        resources.callback(self._close)
        first, self._converter, self._number = self.first, VideoReformatter(), -1
        is_deep = first.format.components[0].bits > 8
        self._is_grey = len(first.format.components) < 3
        if first.format.has_palette:
            self._is_grey = not np.ptp(first.to_ndarray()[1][:, 1:], axis=1).any()
        self.dtype = np.dtype(np.uint16 if is_deep else np.uint8)
        # With EXACTLY, swscale overflows in packed 16-bit RGB.
        self._format = (("rgb24", "gbrp16le"), ("gray", "gray16le"))[self._is_grey][is_deep]
        matrix: Any = first.side_data.get(Type.DISPLAYMATRIX)
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self.is_transposed = abs(b) > abs(a)
        self._steps = [-1 if each < 0 else 1 for each in ((b, c) if self.is_transposed else (d, a))]
        sides = (first.height, first.width)[:: -1 if self.is_transposed else 1]
        self.shape = sides if self._is_grey else (*sides, 3)

    def _close(self) -> None:
        for each in self._cursors:
            each.container.close()

    def __getitem__(self, number: int) -> NDArray[Any]:
        if number != self._number:
            behind = [each for each in self._cursors if each.asked <= number]
            if not behind:
                if len(self._cursors) == _CURSORS:
                    self._cursors.pop(0).container.close()
                self._cursors += (behind := [self._start()])
            pixels = self._converted(max(behind, key=lambda each: each.asked).advance(number))
            pixels = pixels.swapaxes(0, 1) if self.is_transposed else pixels
            self._pixels, self._number = pixels[:: self._steps[0], :: self._steps[1]], number
        return self._pixels

    def _converted(self, frame: av.VideoFrame) -> NDArray[Any]:
        matrix = None
        if frame.colorspace == _UNSPECIFIED:
            matrix = Colorspace.ITU709 if frame.height >= _HD else Colorspace.ITU601
        return self._converter.reformat(
            frame,
            self.first.width,
            self.first.height,
            self._format,
            src_colorspace=matrix,
            interpolation=EXACTLY,
            src_color_range=frame.color_range,
            dst_color_range="JPEG",
            threads=1,
        ).to_ndarray()
