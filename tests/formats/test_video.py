"""Video files in and out: frames, their times, sound, and what is damaged."""

import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
import zarr
from scenes import NEUTRAL, psnr
from skimage import data

from lowlight_ext import Stream, analyze, enhance, enhance_file, read_record
from lowlight_ext.formats import dispatch

FRAMES = np.array([data.coffee()[100:196:2, n : n + 128 : 2] // 4 for n in range(200, 224, 2)])
EXACTLY = 2 | 8192 | 262144
CODECS = {".webm": ("libvpx-vp9", "libopus"), ".avi": ("libx264", "mp2")}


def written(path, frames=FRAMES, *, stamps=None, pixels="yuv420p", matrix=(1, 1), **more):
    """`matrix` is its code, and the range's."""
    video, sound = more.get("codecs") or CODECS.get(path.suffix, ("libx264", "aac"))
    unit = Fraction(1, 1000 if stamps else 25)
    with av.open(path, "w", container_options=more.get("muxing", {})) as file:
        file.metadata.update(more.get("tags", {}))
        stream = file.add_stream(
            video, 25, {"crf": "2", "g": "5"} | more.get("coding", {}), time_base=unit
        )
        context, audio = stream.codec_context, file.add_stream(sound, 48000)
        context.height, context.width = frames.shape[1:3]
        context.pix_fmt, context.time_base = pixels, unit
        context.colorspace, context.color_range = matrix
        context.color_primaries, context.color_trc = more.get("codes", (2, 2))
        stream.set_display_rotation(more.get("rotation", 0), hflip=more.get("mirrored", False))
        for stamp, each in zip(stamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(each, "rgb24" if each.itemsize == 1 else "rgb48le")
            colours = {"dst_colorspace": matrix[0], "dst_color_range": matrix[1]}
            frame = frame.reformat(format=pixels, interpolation=EXACTLY, **colours)
            frame.pts, frame.time_base = stamp, unit
            file.mux(stream.encode(frame))
        wave = np.sin(np.arange(1920 * len(frames), dtype="f4") / 9)[None]
        samples = av.AudioFrame.from_ndarray(wave, "flt", "mono")
        samples.sample_rate, samples.pts = 48000, 0
        file.mux([*audio.encode(samples), *audio.encode(None), *stream.encode(None)])
    return path


def frames_in(path, form="rgb24"):
    with av.open(path) as file:
        frames = list(file.decode(video=0))
    pixels = [
        each.to_ndarray(format=form, interpolation=EXACTLY, src_color_range=each.color_range)
        for each in frames
    ]
    return np.array(pixels), [each.time for each in frames]


def sound_in(path):
    with av.open(path) as file:
        packets = [each for each in file.demux(audio=0) if each.size]
        return [bytes(each) for each in packets], [float(x.pts * x.time_base) for x in packets]


def as_read(path):
    with dispatch.opened(path) as document:
        return dispatch.loaded(document).series[0].pixels


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".webm"])
def test_a_video_goes_through_a_stream_and_keeps_its_sound(tmp_path, suffix):
    source, stream = written(tmp_path / f"a{suffix}"), Stream()
    (result,) = enhance_file(source, tmp_path / "out")
    (before, times), (after, new_times) = map(frames_in, (source, result))
    assert result.suffix == suffix
    assert psnr(after, np.array([stream(each) for each in before]), 255) > 30
    assert after.mean() > 2 * before.mean()
    assert suffix == ".avi" or new_times == pytest.approx(times, abs=0.002)
    assert sound_in(result)[0] == sound_in(source)[0]
    assert sound_in(result)[1] == pytest.approx(sound_in(source)[1], abs=0.002)
    assert read_record(result)["follows_light"]
    assert enhance_file(source, tmp_path / "out", resume=True) == []


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_frame_rate_is_kept(tmp_path, suffix):
    stamps = np.cumsum([0, 33, 33, 100, 17, 250, 33, 34, 33, 400, 20, 20]).tolist()
    source = written(tmp_path / "a.mp4", stamps=stamps)
    (result,) = enhance_file(source, tmp_path / f"b{suffix}")
    (times, sound), (new_times, new_sound) = (
        (frames_in(x)[1], sound_in(x)[1]) for x in (source, result)
    )
    assert np.subtract(new_times, new_sound[1]) == pytest.approx(
        np.subtract(times, sound[1]), abs=0.002
    )


@pytest.mark.parametrize("matrix", [(1, 1), (1, 2), (5, 1), (5, 2), (9, 1)], ids=str)
def test_range_and_matrix_are_heeded(tmp_path, matrix):
    source = written(tmp_path / "a.mkv", FRAMES * 4, pixels="yuv444p", matrix=matrix)
    assert psnr(as_read(source), FRAMES * 4, 255) > 43
    (result,) = enhance_file(source, tmp_path / "b.mp4", **NEUTRAL)
    means = frames_in(result)[0].mean((0, 1, 2))
    assert means == pytest.approx(4 * FRAMES.mean((0, 1, 2)), abs=1)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_turned_video_comes_out_upright(tmp_path, rotation):
    (result,) = enhance_file(
        written(tmp_path / "a.mp4", rotation=rotation), tmp_path / "b.mp4", **NEUTRAL
    )
    assert psnr(frames_in(result)[0], np.rot90(FRAMES, rotation // 90, (1, 2)), 255) > 36


def test_ten_bits_stay(tmp_path):
    ramp = np.linspace(500, 9000, 256).astype("u2")[:, None] + np.zeros((4, 32, 1, 3), "u2")
    source = written(tmp_path / "a.mp4", ramp, pixels="yuv420p10le")
    (result,) = enhance_file(source, tmp_path / "b.mp4", **NEUTRAL)
    after = frames_in(result, "rgb48le")[0]
    assert len(np.unique(after[0, 16, :, 1])) > 90
    assert np.abs(after / 1 - ramp).mean() < 128


def test_ten_bits_keep_bright_colours(tmp_path):
    frames = FRAMES * np.uint16(4 * 257)
    assert (
        psnr(as_read(written(tmp_path / "a.mp4", frames, pixels="yuv420p10le")), frames, 65535) > 30
    )


def test_a_mirrored_video_comes_out_as_it_plays(tmp_path):
    assert psnr(as_read(written(tmp_path / "a.mp4", mirrored=True)), FRAMES[:, :, ::-1], 255) > 36


def test_a_video_that_was_trimmed_without_encoding_is_whole(tmp_path):
    source = written(tmp_path / "a.mp4", np.tile(FRAMES, (3, 1, 1, 1)), stamps=range(-520, 920, 40))
    assert len(as_read(source)) == len(frames_in(source)[0]) < 36


def test_hdr_is_shown_as_a_screen_would(tmp_path):
    white = np.full((3, 32, 32, 3), 0.58 * 65535, "u2")  # Of paper, in PQ.
    source = written(tmp_path / "a.mp4", white, pixels="yuv420p10le", codes=(9, 16))
    with pytest.warns(UserWarning, match="its HDR"):
        (result,) = enhance_file(source, tmp_path / "b.mp4", **NEUTRAL)
    assert 215 < frames_in(result)[0].mean() < 255


def test_odd_sides_are_kept(tmp_path):
    source = written(tmp_path / "a.mkv", FRAMES[:, :45, :61], pixels="yuv444p")
    assert frames_in(*enhance_file(source, tmp_path / "b.mp4"))[0].shape == (12, 45, 61, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm"])
def test_frames_can_be_read_in_any_order(tmp_path, suffix):
    coding = {} if suffix == ".webm" else {"x264-params": "open-gop=1:b-adapt=0"}
    source = written(tmp_path / f"a{suffix}", coding=coding)
    expected = frames_in(source)[0]
    with dispatch.opened(source) as document:
        rest = [slice(0, side) for side in FRAMES.shape[1:]]
        for number in (7, 2, 11, 11, 0, 5, 4):
            frame = document.series[0].pixels[slice(number, number + 1), *rest]
            assert np.array_equal(frame[0], expected[number])


def test_a_video_becomes_a_stack(tmp_path):
    source, stream = written(tmp_path / "a.mp4"), Stream()
    expected = [stream(each) for each in as_read(source)]
    assert np.array_equal(tifffile.imread(*enhance_file(source, tmp_path / "b.ome.tif")), expected)
    stored = zarr.open_group(*enhance_file(source, tmp_path / "b.ome.zarr"), mode="r")["0"][:]
    assert np.array_equal(np.moveaxis(stored.squeeze(), 1, -1), expected)


def test_to_the_model_for_micrographs_it_is_a_time_lapse(tmp_path):
    noisy = np.random.default_rng(0).poisson(FRAMES[[0] * 12]).astype("u1")
    source, options = written(tmp_path / "a.mkv", noisy), {"model": "fluorescence"}
    (stack,), (video,) = (enhance_file(source, tmp_path / x, **options) for x in ("b.tif", "b.mp4"))
    assert np.array_equal(tifffile.imread(stack), enhance(as_read(source), axes="TYXS", **options))
    assert read_record(video)["frames"] == 12
    assert frames_in(video)[0].mean() == pytest.approx(tifffile.imread(stack).mean(), abs=1.5)


def test_a_recipe_fixes_the_exposure_of_a_video(tmp_path):
    source, recipe = written(tmp_path / "a.mp4"), analyze(FRAMES[0] * 2)
    (result,) = enhance_file(source, tmp_path / "b.mp4", recipe=recipe)
    assert not read_record(result)["follows_light"]
    assert frames_in(result)[0].mean() == pytest.approx(
        enhance(FRAMES, recipe=recipe).mean(), abs=3
    )


@pytest.mark.parametrize("metadata", [True, False])
def test_a_location_is_kept_unless_asked(tmp_path, metadata):
    source = written(
        tmp_path / "a.mkv", tags={"location": "+48.8577+002.2950/", "comment": "=a\\b"}
    )
    (result,) = enhance_file(source, tmp_path / "b.mkv", metadata=metadata)
    assert (b"+48.8577" in result.read_bytes()) == (b"=a\\b\n" in result.read_bytes()) == metadata
    assert read_record(result)["architecture"] == "photo"


def test_a_tag_that_is_no_unicode_stops_nothing(tmp_path):
    source = written(tmp_path / "a.mkv", tags={"title": "Mxnchen"})
    source.write_bytes(source.read_bytes().replace(b"Mxnchen", "München".encode("latin-1")))
    (result,) = enhance_file(source, tmp_path / "b.mp4")
    assert len(frames_in(result)[0]) == len(FRAMES)
    assert b"nchen" in result.read_bytes()


def test_a_phone_s_own_tags_are_kept(tmp_path):
    tags = {"com.apple.quicktime.make": "Apple"}
    source = written(tmp_path / "a.mov", tags=tags, muxing={"movflags": "use_metadata_tags"})
    (result,) = enhance_file(source, tmp_path / "b.mov")
    with av.open(result) as file:
        assert tags.items() <= file.metadata.items()
    assert read_record(result)["follows_light"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_video_names_the_time_and_leaves_nothing(tmp_path, suffix):
    muxing = {"movflags": "faststart"} if suffix == ".mp4" else {}
    source = written(tmp_path / f"a{suffix}", np.tile(FRAMES, (6, 1, 1, 1)), muxing=muxing)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"cut short or damaged at 0:01\.\d\d"):
        enhance_file(source, tmp_path / "b.mp4")
    assert list(tmp_path.iterdir()) == [source]


def test_a_matroska_file_without_its_last_frames_is_refused_unless_it_is_live(tmp_path):
    live = written(tmp_path / "live.mkv", muxing={"live": "1"})
    assert len(as_read(live)) == len(FRAMES)
    with av.open(source := written(tmp_path / "a.mkv")) as file:
        last = max(each.pos for each in file.demux(video=0) if each.size)
    source.write_bytes(source.read_bytes()[:last])
    with pytest.raises(ValueError, match="cut short or damaged at 0:00"):
        enhance_file(source, tmp_path / "b.mp4")


def test_a_damaged_frame_names_its_time_and_leaves_nothing(tmp_path):
    source = written(tmp_path / "a.mp4")
    with av.open(source) as file:
        packet = [each for each in file.demux(video=0) if each.is_keyframe][1]
    content = bytearray(source.read_bytes())
    content[packet.pos + 20 : packet.pos + packet.size] = bytes(packet.size - 20)
    source.write_bytes(content)
    with pytest.raises(ValueError, match=r"damaged at 0:00\.[012]"):
        enhance_file(source, tmp_path / "b.mp4")
    assert list(tmp_path.iterdir()) == [source]


def test_what_a_video_cannot_hold_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES)
    with pytest.raises(ValueError, match="only the frames of a video"):
        enhance_file(tmp_path / "a.tif", tmp_path / "b.mp4")
    with pytest.raises(ValueError, match=r"WebM cannot hold this video's sound: write a \.mkv"):
        enhance_file(written(tmp_path / "a.mp4"), tmp_path / "b.webm")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    source = written(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "lowlight_ext.formats.video.reader", raising=False)
    with pytest.raises(ValueError, match="its extra `video`"):
        enhance_file(source, tmp_path / "b.mp4")


@pytest.mark.parametrize("name", ["night_run", "night_turn"])
def test_steady_blocks_of_real_night_clips_do_not_flicker(data, name):
    clip, stream = as_read(data / f"video/{name}.mp4"), Stream()
    before, after = (
        np.abs(np.diff(np.reshape(x, (-1, 6, 40, 8, 40, 3)).mean((2, 4, 5)), axis=0))
        for x in (clip, [stream(each) for each in clip])
    )
    assert after[before < 0.25].max() < 4


@pytest.mark.parametrize("name", ["night_run", "night_turn"])
def test_the_rounding_of_a_clean_clip_is_no_dither(data, name):
    with av.open(data / f"video/{name}.mp4") as video:  # By default it rounds coarsely.
        clip = np.array([each.to_ndarray(format="rgb24") for each in video.decode(video=0)])[:40]
    assert analyze(clip).curves[0].steepest < 10
