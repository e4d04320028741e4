"""Encodes frames as they are finished, on a thread, and copies the input's sound between them."""

import errno
import io
import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter
from numpy.typing import NDArray

from lowlight_ext.formats.document import Document, Output
from lowlight_ext.formats.registry import format_for
from lowlight_ext.formats.video.clip import EXACTLY, RECORD_TAG, Clip
from lowlight_ext.formats.video.reader import opened
from lowlight_ext.image.axes import Index

_MUXERS = {"MP4": "mp4", "MOV": "mov", "MKV": "matroska", "WebM": "webm", "AVI": "avi"}
# All lose far less than the noise that was removed, and take a fraction of the time of that.
_H264 = "libx264", {"crf": "17", "preset": "ultrafast"}
_DEEP_H264 = "libx264", {"crf": "16", "preset": "superfast"}  # The fastest would band 10 bits.
_VP9 = "libvpx-vp9", {"crf": "18", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_BT709, _LIMITED = 1, 1  # The codes of its matrix, primaries and curve, and of the range.
_OF_THE_INPUT = {"encoder", "major_brand", "minor_version", "compatible_brands", "duration"}
_WAITING = 3  # Frames.


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    name, (output, *_) = format_for(target).name, outputs
    if document.kind != "video" or output.series.axes != document.series[0].axes:
        raise ValueError(f"{name} can hold only the frames of a video: write a .tif instead")
    if output.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"{name} cannot hold {output.dtype} pixels: write a .tif instead")
    if not _holds_sound(name, path := document.native.path):
        other = next((each for each in ("MKV", "MOV") if _holds_sound(each, path)), "tif")
        raise ValueError(f"{name} cannot hold this video's sound: write a .{other.lower()} instead")


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    (output,), clip, name = outputs, document.native, format_for(target).name
    # Phones keep the place and the time under keys of their own.
    has_own_keys = name in ("MP4", "MOV") and any("." in key for key in clip.tags or ())
    options = {"movflags": "use_metadata_tags"} if has_own_keys else {}
    try:
        with (
            opened(clip.path) as source,
            av.open(str(path.absolute()), "w", _MUXERS[name], container_options=options) as file,
            ThreadPoolExecutor(1) as thread,
        ):
            sink = _Frames(output, _Encoder(file, source, clip, output), thread)
            output.fill(sink)
            sink.finish()
    except av.FFmpegError as error:
        if isinstance(error, OSError) and error.errno != errno.EPERM:  # That is a muxer's -1.
            raise
        raise ValueError(
            f"{name} cannot hold this video's streams: write a .mkv or a .tif"
        ) from error


def _holds_sound(name: str, path: Path) -> bool:
    with opened(path) as source:
        # AVI cannot say when sound starts, so that of other containers would be out of step.
        is_foreign = name == "AVI" and source.format.name != "avi"
        return all(not is_foreign and _fits(each, _MUXERS[name]) for each in source.streams.audio)


def _fits(stream: av.stream.Stream, muxer: str) -> bool:
    """Only writing a header tells."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as trial:
            trial.add_stream_from_template(stream)
            trial.start_encoding()
    except ValueError:
        return False
    return True


class _Encoder:
    def __init__(
        self, container: OutputContainer, source: InputContainer, clip: Clip, output: Output
    ) -> None:
        self._container, self._clip, self._converter = container, clip, VideoReformatter()
        muxer, (height, width) = container.format.name, map(output.series.size, "YX")
        is_deep = output.dtype == np.uint16
        codec, options = _VP9 if muxer == "webm" else _DEEP_H264 if is_deep else _H264
        # AVI has a slot for each tick, and no place to say when a frame is shown.
        self._time_base = 1 / clip.rate if muxer == "avi" else clip.time_base
        options = options | {"bf": "0"} if muxer == "avi" else options
        self._stream: Any = container.add_stream(
            codec, clip.rate, options, time_base=self._time_base
        )
        self._given = (("gray", "gray16le"), ("rgb24", "rgb48le"))[output.series.colour][is_deep]
        sampling = "444" if height % 2 or width % 2 else "420"
        context: Any = self._stream.codec_context
        context.width, context.height, context.time_base = width, height, self._time_base
        context.pix_fmt = f"yuv{sampling}p" + "10le" * (is_deep and muxer != "webm")
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range, context.sample_aspect_ratio = _LIMITED, clip.aspect
        context.thread_type, self._last = "AUTO", -(2**62)
        if is_deep and muxer == "webm":
            output.note("WebM is written with 8 bits: write a .mkv to keep 10")

        tags = {name: x for name, x in (clip.tags or {}).items() if name not in _OF_THE_INPUT}
        lines = [*tags.get(RECORD_TAG, "").splitlines(), json.dumps(output.planned())]
        container.metadata.update(tags | {RECORD_TAG: "\n".join(lines)})
        if clip.tags is not None:
            container.set_chapters(source.chapters())
        self._copies = {}
        for stream in source.streams:
            is_wanted = stream.type == "audio" or (
                stream.type == "subtitle" and clip.tags is not None
            )
            if is_wanted and _fits(stream, muxer):
                self._copies[stream.index] = copy = container.add_stream_from_template(stream)
                copy.metadata.update({} if clip.tags is None else stream.metadata)
            elif stream.type != "video" and clip.tags is not None:
                output.note(
                    f"left out of the result of {clip.path}: its {stream.type} track {stream.index}"
                )
        self._others = self._copied(source)
        self._next = next(self._others, None)

    def add(self, number: int, pixels: NDArray[Any]) -> None:
        frame = self._converter.reformat(
            av.VideoFrame.from_ndarray(pixels, self._given),
            format=self._stream.codec_context.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            interpolation=EXACTLY,
            src_color_range="JPEG",
            dst_color_range="MPEG",
            threads=1,
        )
        start, stop = (x * self._clip.time_base for x in self._clip.stamps[number : number + 2])
        frame.pts = self._last = max(round(start / self._time_base), self._last + 1)
        frame.time_base, frame.duration = self._time_base, round((stop - start) / self._time_base)
        self._container.mux(self._stream.encode(frame))
        self._copy_until(float(start))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._copy_until(np.inf)

    def _copied(self, source: InputContainer) -> "Iterator[av.Packet[Any]]":
        for packet in source.demux(tuple(self._copies)) if self._copies else ():
            if packet.dts is not None:
                packet.stream = self._copies[packet.stream_index]
                yield packet

    def _copy_until(self, seconds: float) -> None:
        while self._next is not None and (self._next.dts or 0) * self._next.time_base <= seconds:
            self._container.mux(self._next)
            self._next = next(self._others, None)


class _Frames:
    """A sink that hands on each frame once its last tile has come."""

    def __init__(self, output: Output, encoder: _Encoder, thread: ThreadPoolExecutor) -> None:
        self._shape, self._dtype = output.series.pixels.shape[1:], output.dtype
        self._encoder, self._thread = encoder, thread
        self._begun: dict[int, NDArray[Any]] = {}
        self._waiting: deque[Future[None]] = deque()

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        frames, *place = index
        for number, part in enumerate(pixels, start=frames.start):
            if number not in self._begun:
                self._begun[number] = np.empty(self._shape, self._dtype)
            self._begun[number][*place] = part
            if tuple(span.stop for span in place) == self._shape:
                frame = self._begun.pop(number)
                self._waiting.append(self._thread.submit(self._encoder.add, number, frame))
                if len(self._waiting) > _WAITING:
                    self._waiting.popleft().result()

    def finish(self) -> None:
        for each in self._waiting:
            each.result()
        self._encoder.finish()
