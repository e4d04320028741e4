"""A photo looks the same from any colour space, and its result says which it is in.

The reference is the arithmetic of the standards, in float64 and without Little CMS.
"""

import struct
from functools import cache
from typing import NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from files import copied
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base
from scenes import NEUTRAL, largest_difference
from scipy.ndimage import gaussian_filter
from skimage import data as samples

from lowlight_ext import Recipe, analyze, analyze_files, enhance, enhance_file
from lowlight_ext.formats import dispatch
from lowlight_ext.formats.photos import png
from lowlight_ext.viewer.reading import read_layers

D65, D50 = (0.3127, 0.329), (0.3457, 0.3585)
BT_709 = (0.64, 0.33), (0.3, 0.6), (0.15, 0.06)
P3 = (0.68, 0.32), (0.265, 0.69), (0.15, 0.06)
BT_2020 = (0.708, 0.292), (0.17, 0.797), (0.131, 0.046)
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
CODES = np.linspace(0, 1, 2**16)


def srgb(light):
    return np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light)


def pq(light):
    power = (light * 0.0203) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(scene):
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene > 1 / 12, upper, np.sqrt(3 * scene))


def xyz(x, y):
    return np.array([x, y, 1 - x - y]) / y


class Space(NamedTuple):
    primaries: tuple
    curve: object
    """A function of light, or a gamma."""
    codes: tuple | None = None
    white: tuple = D65

    @property
    def to_xyz(self):
        corners = np.array([xyz(*each) for each in self.primaries]).T
        gains = np.diag((BRADFORD @ xyz(*D65)) / (BRADFORD @ xyz(*self.white)))
        adapted = np.linalg.inv(BRADFORD) @ gains @ BRADFORD
        return adapted @ (corners * np.linalg.solve(corners, xyz(*self.white)))

    def coded(self, light):
        return self.curve(light) if callable(self.curve) else light ** (1 / self.curve)

    def encode(self, light, top=65535):
        own = (light @ np.linalg.solve(self.to_xyz, SRGB.to_xyz).T).clip(0)
        if self.curve is hlg:
            own = own * 0.203 * np.maximum(0.203 * own @ self.to_xyz[1:2].T, 1e-12) ** (-1 / 6)
        return (self.coded(own).clip(0, 1) * top).round().astype("u1" if top == 255 else "u2")

    def decode(self, pixels):
        lights = CODES**4 * (10_000 / 203 if self.curve is pq else 1)
        own = np.interp(pixels[..., :3] / np.iinfo(pixels.dtype).max, self.coded(lights), lights)
        if self.curve is hlg:
            own = own * (own @ self.to_xyz[1:2].T) ** 0.2 / 0.203
        return own @ np.linalg.solve(SRGB.to_xyz, self.to_xyz).T

    @property
    def profile(self):
        table = np.interp(np.linspace(0, 1, 4096), self.coded(CODES**2), CODES**2)
        tabled = {"transferfunction": (table * 65535).round().astype("u2")}
        curve = tabled if callable(self.curve) else {"gamma": self.curve}
        corners = sum(((*each, 1) for each in self.primaries), ())
        return imagecodecs.cms_profile(
            "rgb", whitepoint=(*self.white, 1), primaries=corners, **curve
        )


SRGB = Space(BT_709, srgb)
SPACES = {
    "linear": Space(BT_709, 1.0, (1, 8)),
    "p3": Space(P3, srgb, (12, 13)),
    "adobe": Space((BT_709[0], (0.21, 0.71), BT_709[2]), 563 / 256),
    "prophoto": Space(((0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001)), 1.8, white=D50),
    "2020": Space(BT_2020, 2.2, (9, 4)),
    "pq": Space(BT_2020, pq, (9, 16)),
    "hlg": Space(BT_2020, hlg, (9, 18)),
}
LIGHT = SRGB.decode(samples.coffee()[::4, ::4][:96, :128]) / 6


def write_png(path, pixels, *chunks):
    encoded = imagecodecs.png_encode(pixels)
    with path.open("wb") as file:
        file.write(encoded[:33])
        for chunk in chunks:
            PngImagePlugin.putchunk(file, *chunk)
        file.write(encoded[33:])


def write(folder, how, space, light=LIGHT):
    path = folder / f"in.{how.partition('-')[0]}"
    if how == "png-cicp":
        write_png(path, space.encode(light), (b"cICP", bytes([*space.codes, 0, 1])))
    elif how == "png-gama":
        places = struct.pack(
            ">8I", *np.rint(np.ravel([space.white, *space.primaries]) * 1e5).astype(int)
        )
        gamma = struct.pack(">I", round(1e5 / space.curve))
        write_png(path, space.encode(light), (b"gAMA", gamma), (b"cHRM", places))
    elif how == "tif":
        tifffile.imwrite(path, space.encode(light), iccprofile=space.profile)
    elif how == "avif":
        content = imagecodecs.avif_encode(space.encode(light, 4095), bitspersample=12, speed=10)
        at = content.index(b"nclx") + 4
        path.write_bytes(content[:at] + struct.pack(">HH", *space.codes) + content[at + 4 :])
    elif how == "heic":
        picture = pillow_heif.from_bytes(
            "RGB;16", light.shape[1::-1], space.encode(light).tobytes()
        )
        codes = dict(zip(("color_primaries", "transfer_characteristics"), space.codes, strict=True))
        picture.save(path, quality=-1, chroma=444, matrix_coefficients=0, **codes)
    elif how == "jp2":
        content = imagecodecs.jpeg2k_encode(space.encode(light), level=0, codecformat="jp2")
        header, at = content.index(b"jp2h") - 4, content.index(b"colr") - 4
        body = content[header + 4 : at] + (len(space.profile) + 11).to_bytes(4)
        body += b"colr\2\0\0" + space.profile
        path.write_bytes(content[:header] + (len(body) + 4).to_bytes(4) + body + content[at + 15 :])
    else:
        options = {"quality": 100, "subsampling": 0, "lossless": True}
        Image.fromarray(space.encode(light, 255)).save(path, icc_profile=space.profile, **options)
    return path


def levels(light):
    return 255 * srgb(light.clip(0, 1))


def through_its_profile(path):
    """Return the levels that a viewer with Little CMS shows."""
    with Image.open(path) as picture:
        profile = picture.info.get("icc_profile") or imagecodecs.cms_profile("srgb")
    pixels = imagecodecs.imread(path)
    values = (pixels / np.iinfo(pixels.dtype).max).astype("f4")
    options = {"colorspace": "rgb", "outcolorspace": "rgb", "intent": 1}
    return 255 * imagecodecs.cms_transform(values, profile, SRGB.profile, **options).clip(0, 1)


@cache
def twin(top):
    result = enhance(SRGB.encode(LIGHT, top), dtype="float32")
    assert 255 * result.mean() > levels(LIGHT).mean() + 20
    return 255 * result


STATED = [
    *(("tif", name) for name in ("linear", "p3", "prophoto")),
    *(("png-cicp", name) for name in ("linear", "2020", "pq", "hlg")),
    *(("png-gama", name) for name in ("linear", "prophoto")),
    ("avif", "pq"),
    ("avif", "p3"),
    ("heic", "hlg"),
    ("jp2", "prophoto"),
    ("jpg", "adobe"),
    ("webp", "p3"),
]


@pytest.mark.parametrize(("how", "name"), STATED)
def test_a_photo_looks_as_its_srgb_twin_does(tmp_path, how, name):
    space, top = SPACES[name], 255 if how in ("jpg", "webp") else 65535
    (output,) = enhance_file(write(tmp_path, how, space), tmp_path / "out.png")
    shown = levels(space.decode(imagecodecs.imread(output)))
    assert np.abs(shown - twin(top)).mean() < (2 if top == 255 else 0.5)
    if space.curve in (pq, hlg):
        assert dict(png.chunks(output))[b"cICP"] == bytes([*space.codes, 0, 1])
    else:
        assert np.abs(through_its_profile(output) - shown).mean() < 0.3


@pytest.mark.parametrize("name", ["pq", "hlg"])
def test_a_viewer_without_hdr_shows_its_greys(tmp_path, name):
    light = np.broadcast_to(np.geomspace(0.002, 4, 64)[:, None], (8, 64, 3))
    shown = through_its_profile(copied(write(tmp_path, "png-cicp", SPACES[name], light)))
    assert np.abs(shown - levels(light))[light < 0.6].max() < 0.5
    assert (np.diff(shown[0, :, 1]) > 0).all()


@pytest.mark.parametrize(("how", "name"), STATED)
def test_neutral_settings_change_no_sample_and_napari_shows_srgb(tmp_path, how, name):
    source = write(tmp_path, how, SPACES[name])
    assert np.array_equal(
        imagecodecs.imread(copied(source, "out.png")), dispatch.read_picture(source)
    )
    ((layer, _),) = read_layers(source)
    assert np.abs(np.asarray(layer) / 257 - levels(LIGHT)).mean() < (
        1 if how in ("jpg", "webp") else 0.3
    )


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("name", ["p3", "2020", "linear", "pq", "hlg"])
def test_any_samples_pass_unchanged_at_no_strength(tmp_path, name, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, (40, 48, 4), dtype)
    pixels[:20] >>= 5
    write_png(tmp_path / "a.png", pixels, (b"cICP", bytes([*SPACES[name].codes, 0, 1])))
    (output,) = enhance_file(
        tmp_path / "a.png", tmp_path / "b.png", model="photo", strength=0, denoise=False
    )
    assert np.array_equal(imagecodecs.imread(output), pixels)


@pytest.mark.parametrize("name", ["linear", "pq", "p3"])
@pytest.mark.parametrize("suffix", ["jpg", "tif", "bmp"])
def test_eight_bits_get_a_space_that_suits_them(tmp_path, name, suffix, recwarn):
    source = write(tmp_path, "png-cicp", SPACES[name])
    (output,) = enhance_file(source, tmp_path / f"out.{suffix}", dtype="uint8")
    errors = through_its_profile(output) - twin(65535)
    assert np.abs(errors.mean(axis=(0, 1)) if suffix == "jpg" else errors).mean() < 0.8
    assert len(recwarn) == (suffix == "bmp" or name == "pq")


def test_a_png_whose_space_changes_drops_the_chunks_of_the_old(tmp_path):
    source = write(tmp_path, "png-cicp", SPACES["linear"])
    (output,) = enhance_file(source, tmp_path / "out.png", dtype="uint8")
    assert b"cICP" not in dict(png.chunks(output))


def test_colours_beyond_srgb_rise_with_the_rest(tmp_path):
    space, light = SPACES["p3"], LIGHT.copy()
    light[30:60, 40:80] = space.decode(np.array([0, 70, 0], "u1"))
    (output,) = enhance_file(write(tmp_path, "tif", space, light), tmp_path / "out.tif")
    red, green, _ = space.decode(tifffile.imread(output))[45, 60]
    assert green > 1.5 * light[45, 60, 1]
    assert red / green < 0.5 * light[45, 60, 0] / light[45, 60, 1] < 0


def test_noise_beyond_srgb_is_removed_too(tmp_path):
    space, grey = SPACES["p3"], np.random.default_rng(0).normal(6, 3, (96, 128, 3))
    light = space.decode(grey.clip(0).round().astype("u1"))
    (output,) = enhance_file(
        write(tmp_path, "webp", space, light), tmp_path / "out.png", model="photo"
    )
    plain = enhance(SRGB.encode(light, 255), model="photo")
    assert levels(space.decode(imagecodecs.imread(output))).std() < 1.2 * plain.std()


@pytest.mark.parametrize("name", ["pq", "hlg"])
def test_highlights_stay_in_16_bits_and_stay_apart_in_8(tmp_path, name):
    space, light = SPACES[name], LIGHT.copy()
    light[:8, :8], light[:8, 8:16], light[:8, 16:24] = 1.2, 2, 4
    source = write(tmp_path, "png-cicp", space, light)
    (deep,) = enhance_file(source, tmp_path / "deep.tif")
    assert space.decode(tifffile.imread(deep))[4, 4:24:8, 1] == pytest.approx([1.2, 2, 4], rel=0.05)
    assert dict(png.chunks(copied(deep, "back.png")))[b"cICP"][:2] == bytes(space.codes)
    with pytest.warns(UserWarning, match="8 bits cannot hold HDR"):
        (flat,) = enhance_file(source, tmp_path / "flat.png", dtype="uint8")
    assert (np.diff(through_its_profile(flat)[4, 4:24:8, 1]) > 4).all()


def test_linear_floats_keep_their_highlights_and_gaps(tmp_path):
    light = LIGHT.astype("f4")
    light[:8, :8], light[50, 50] = 3, np.nan
    tifffile.imwrite(
        tmp_path / "a.tif", light, photometric="rgb", iccprofile=SPACES["linear"].profile
    )
    result = tifffile.imread(enhance_file(tmp_path / "a.tif", tmp_path / "b.tif")[0])
    assert np.array_equal(np.isnan(result), np.isnan(light))
    assert result[4, 4] == pytest.approx(3, rel=0.05)
    assert np.nanmean(levels(result)) == pytest.approx(twin(65535).mean(), abs=8)


def test_a_grey_photo_follows_its_gamma(tmp_path):
    grey = LIGHT.mean(axis=2)
    write_png(
        tmp_path / "a.png", (grey * 65535).round().astype("u2"), (b"gAMA", (100_000).to_bytes(4))
    )
    (output,) = enhance_file(tmp_path / "a.png", tmp_path / "b.png", model="photo")
    expected = enhance((srgb(grey) * 65535).round().astype("u2"), model="photo") / 257
    assert np.abs(levels(imagecodecs.imread(output) / 65535) - expected).mean() < 0.5


def test_tiles_do_not_matter(tmp_path):
    source = write(tmp_path, "png-cicp", SPACES["pq"])
    whole, tiled = (
        imagecodecs.imread(enhance_file(source, tmp_path / f"{size}.png", tile_size=size)[0])
        for size in (512, 64)
    )
    assert largest_difference(whole, tiled) <= 64


def test_a_cameras_adobe_rgb_is_stated_once_its_exif_is_gone(tmp_path):
    tags = Image.Exif()
    tags[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {Base.InteropIndex: "R03"}}
    Image.fromarray(SPACES["adobe"].encode(LIGHT, 255)).save(tmp_path / "a.png", exif=tags)
    output = copied(tmp_path / "a.png", "b.png", metadata=False)
    assert np.abs(through_its_profile(output) - levels(LIGHT)).mean() < 1


@pytest.mark.parametrize(
    "chunks",
    [
        [(b"gAMA", (45455).to_bytes(4))],
        [(b"gAMA", (100_000).to_bytes(4)), (b"sRGB", b"\0")],
        [(b"cICP", b"\1\x0d\0\1")],
        [(b"cICP", b"\5\6\0\1")],
        [(b"cHRM", bytes(32)), (b"gAMA", bytes(4))],
    ],
)
def test_what_stands_for_srgb_or_for_nothing_is_not_converted(tmp_path, chunks):
    write_png(tmp_path / "a.png", pixels := SRGB.encode(LIGHT, 255), *chunks)
    (output,) = enhance_file(tmp_path / "a.png", tmp_path / "b.png")
    assert np.array_equal(imagecodecs.imread(output), enhance(pixels))


def test_a_damaged_profile_is_ignored_or_used_but_stops_nothing(tmp_path):
    rng, pixels = np.random.default_rng(0), SRGB.encode(LIGHT[:16, :16], 255)
    for number in range(30):
        profile = np.frombuffer(SPACES["prophoto"].profile, "u1").copy()
        profile[rng.integers(128, len(profile), 12)] = rng.integers(0, 256, 12)
        tifffile.imwrite(tmp_path / "a.tif", pixels, iccprofile=profile.tobytes())
        assert np.array_equal(tifffile.imread(copied(tmp_path / "a.tif", f"{number}.tif")), pixels)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"model": "fluorescence"}),
        ("a.tif", {"model": "photo", "in_range": (0, 4095)}),
        ("a.ome.tif", {"model": "photo"}),
    ],
)
def test_counts_are_never_converted(tmp_path, name, options):
    spots = np.random.default_rng(0).random((96, 96, 3)) < [0, 0.003, 0.003]
    photons = 3000 * gaussian_filter(spots * 1.0, (2, 2, 0))
    counts = np.random.default_rng(1).poisson(photons + 3).astype("u2")
    results = []
    for folder, profile in (("plain", None), ("tagged", SPACES["linear"].profile)):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / name, counts, photometric="rgb", iccprofile=profile)
        (output,) = enhance_file(tmp_path / folder / name, tmp_path / f"{folder}.tif", **options)
        results.append(tifffile.imread(output))
    assert np.array_equal(*results)


def test_one_recipe_serves_all_spaces_and_an_older_one_keeps_its_pixels(tmp_path):
    space = SPACES["prophoto"]
    source = write(tmp_path, "tif", space)
    for number, recipe in enumerate([analyze(SRGB.encode(LIGHT)), analyze_files(source)]):
        (output,) = enhance_file(source, tmp_path / f"{number}.tif", recipe=recipe)
        assert np.abs(levels(space.decode(tifffile.imread(output))) - twin(65535)).mean() < 0.5
    record = {key: value for key, value in recipe.record().items() if key != "colour_managed"}
    older = Recipe.from_record(record | {"format_version": 2})
    (output,) = enhance_file(source, tmp_path / "older.tif", recipe=older)
    assert np.array_equal(tifffile.imread(output), enhance(space.encode(LIGHT), recipe=older))


def test_a_real_pq_avif_stays_pq(data, tmp_path):
    source = data / "awkward/avif_pq_rec2020.avif"
    (output,) = enhance_file(source, tmp_path / "a.png", **NEUTRAL)
    assert dict(png.chunks(output))[b"cICP"] == b"\x09\x10\0\1"
    assert np.array_equal(imagecodecs.imread(output), dispatch.read_picture(source))
