"""Outputs as ImageJ, slide viewers and the OME validators need them."""

import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from files import copied, valid_ome
from hypothesis import given, settings
from hypothesis import strategies as st
from ome_zarr_models.v04.image import ImageAttrs
from ome_zarr_models.v05.image import Image as Image05
from PIL import Image
from scenes import NEUTRAL, dark_photo, micrograph, well_lit

from lowlight_ext import enhance_file, read_record
from lowlight_ext.formats import scratch

STACK = micrograph((2, 40, 56))
GREEN = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)


def halved(pixels):
    *outer, height, width = pixels.shape
    return pixels.reshape(*outer, height // 2, 2, width // 2, 2).mean(axis=(-3, -1))


def enhanced(path, name="out.tif", **options):
    return enhance_file(path, path.with_name(name), **options)[0]


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([1, 2, 5]), min_size=4, max_size=4),
    st.sampled_from(["u1", "u2", "i2", "u4", "f4", "f8"]),
    st.sampled_from(["b.tif", "b.ome.tif"]),
)
def test_compressed_tiff_of_any_shape_reads_back_in_libtiff(tmp_path, shape, dtype, name):
    stack = np.random.default_rng(0).uniform(0, 250, shape).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif", stack, photometric="minisblack", ome=True, metadata={"axes": "ZCYX"}
    )
    with tifffile.TiffFile(copied(tmp_path / "a.tif", name, overwrite=True)) as result:
        assert result.pages[0].compression == tifffile.COMPRESSION.ADOBE_DEFLATE
        assert np.array_equal(result.asarray().reshape(shape), stack)
    if dtype in ("u1", "u2", "f4"):
        with Image.open(tmp_path / name) as first:
            assert np.array_equal(first, stack[0, 0])


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif"])
@pytest.mark.parametrize("planes", [(), (5,)])
def test_a_pyramid_in_gives_a_pyramid_out(tmp_path, monkeypatch, name, planes):
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 10_000)
    slide = micrograph((*planes, 40, 600))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        options = {"tile": (32, 32), "metadata": None}
        writer.write(slide, subifds=2, **options)
        for factor in (2, 4):
            writer.write(0 * slide[..., ::factor, ::factor], subfiletype=1, **options)
    with tifffile.TiffFile(copied(tmp_path / "a.tif", name)) as result:
        (series,) = result.series
        finest, middle, coarsest = (level.asarray() for level in series.levels)
        assert all(level.keyframe.is_tiled for level in series.levels)
    assert np.array_equal(finest, slide)
    assert np.abs(middle - halved(slide)).max() <= 0.5
    assert np.abs(coarsest - halved(halved(slide))).max() <= 1


def test_an_aperio_slide_keeps_its_levels_and_scale_but_not_its_label(tmp_path):
    slide, text = well_lit(128, 256), "Aperio Image Library v1\n256x128|MPP = 0.499"
    with tifffile.TiffWriter(tmp_path / "a.svs") as writer:
        options = {"metadata": None, "description": text}
        writer.write(slide, tile=(32, 32), **options)
        writer.write(slide[::8, ::8], **options)
        writer.write(slide[::4, ::4], tile=(32, 32), **options)
        writer.write(slide[:20, :20], subfiletype=1, metadata=None, description="Aperio\nlabel")
    output = copied(tmp_path / "a.svs")
    (image,) = valid_ome(output).images
    assert image.pixels.physical_size_x == 0.499
    with tifffile.TiffFile(output) as result:
        assert [level.shape for level in result.series[0].levels] == [(128, 256, 3), (32, 64, 3)]


def test_imagej_shows_signed_pixels_from_zero(tmp_path):
    metadata = {"min": 32868, "max": 32968}  # It counts them from -32768.
    tifffile.imwrite(tmp_path / "a.tif", STACK[0].astype("i2"), imagej=True, metadata=metadata)
    for options, shown in (({}, (32768, 65535)), (NEUTRAL | {"dtype": "float32"}, (100, 200))):
        with tifffile.TiffFile(enhanced(tmp_path / "a.tif", overwrite=True, **options)) as result:
            assert (result.imagej_metadata["min"], result.imagej_metadata["max"]) == shown


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_imagej_keeps_its_lut_in_any_dtype(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], imagej=True, colormap=GREEN)
    tifffile.imwrite(tmp_path / "b.tif", STACK[0], imagej=True, photometric="miniswhite")
    with (
        tifffile.TiffFile(enhanced(tmp_path / "a.tif", "green.tif", dtype=dtype)) as green,
        tifffile.TiffFile(enhanced(tmp_path / "b.tif", "inverted.tif", dtype=dtype)) as inverted,
    ):
        assert np.array_equal(green.pages[0].colormap, GREEN)
        assert inverted.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert np.array_equal(green.asarray(), inverted.asarray())


def test_imagej_units_in_latin_1_are_kept(tmp_path):
    source = tmp_path / "a.tif"
    tifffile.imwrite(source, STACK[0], imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    source.write_bytes(source.read_bytes().replace(b"unit=um", "unit=µm".encode("latin-1")))
    assert "unit=\\u00B5m" in tifffile.tiffcomment(copied(source))


def test_ome_xml_of_2015_is_brought_up_to_date_and_kept(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "CYX"})
    old = "http://www.openmicroscopy.org/Schemas/{}/2015-01"
    notes = (
        f'<StructuredAnnotations xmlns="{old.format("SA")}"><CommentAnnotation ID="Annotation:0">'
    )
    notes += "<Value>fixed cells</Value></CommentAnnotation></StructuredAnnotations></OME>"
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif").replace("2016-06", "2015-01")
    tifffile.tiffcomment(tmp_path / "a.ome.tif", xml.replace("</OME>", notes))
    output = copied(tmp_path / "a.ome.tif")
    assert valid_ome(output).structured_annotations[0].value == "fixed cells"
    assert read_record(output)["options"]["strength"] == 0


def test_planar_rgb_ome_tiff_keeps_its_xml(tmp_path):
    metadata = {"axes": "SYX", "AcquisitionDate": "2020-02-03T04:05:06"}
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": metadata}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.moveaxis(well_lit(), -1, 0), **options)
    output = copied(tmp_path / "a.ome.tif")
    assert valid_ome(output).images[0].acquisition_date.year == 2020
    assert np.array_equal(tifffile.imread(output), well_lit())


def test_a_new_store_is_valid_and_shows_its_values_and_colours(tmp_path):
    channels = {"Name": ["DAPI", "GFP"], "Color": [0xFFFF, 0xFF00FF]}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "CYX", "Channel": channels})
    store = copied(tmp_path / "a.ome.tif", "b.zarr")
    Image05.from_zarr(group := zarr.open_group(store, mode="r"))
    shown = group.attrs["ome"]["omero"]["channels"]
    assert [channel["color"] for channel in shown] == ["0000FF", "00FF00"]
    assert all(90 < each["window"]["start"] < each["window"]["end"] < 400 for each in shown)
    back = valid_ome(copied(store)).images[0].pixels.channels
    assert [channel.color.as_rgb_tuple() for channel in back] == [(0, 0, 255), (0, 255, 0)]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
def test_a_photo_in_our_own_store_reads_back_as_one(tmp_path, mode):
    Image.fromarray(dark_photo()).convert(mode).save(tmp_path / "a.png")
    store = copied(tmp_path / "a.png", "b.zarr")
    Image05.from_zarr(zarr.open_group(store, mode="r"))
    with (
        Image.open(enhanced(store, "c.png")) as via,
        Image.open(enhanced(tmp_path / "a.png", "d.png")) as direct,
    ):
        assert np.array_equal(via, direct)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_copied_store_keeps_shards_and_attributes_and_has_true_xml(tmp_path, version):
    is_new, source = version == "0.5", tmp_path / "a.zarr"
    root = zarr.create_group(source, zarr_format=3 if is_new else 2)
    image, storage = root.create_group("0"), {"shards": (1, 32, 32), "dimension_names": [*"cyx"]}
    image.create_array(
        "0", data=STACK, chunks=(1, 16, 16), attributes={"gain": 2}, **storage if is_new else {}
    )
    axes = [{"name": name, "type": "channel" if name == "c" else "space"} for name in "cyx"]
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2]}]}
    multiscale = {"axes": axes, "datasets": [dataset]} | ({} if is_new else {"version": version})
    for group, own in (
        (root, {"bioformats2raw.layout": 3}),
        (image, {"multiscales": [multiscale]}),
    ):
        group.attrs.update({"ome": own | {"version": version}} if is_new else own)
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "CYX"})
    (source / "OME").mkdir()
    (source / "OME/METADATA.ome.xml").write_text(tifffile.tiffcomment(tmp_path / "a.ome.tif"))

    output = copied(source, "b.zarr", dtype="float32", tile_size=24)
    result = zarr.open_group(output / "0", mode="r")
    assert Image05.from_zarr(result) if is_new else ImageAttrs.model_validate(dict(result.attrs))
    assert np.array_equal(result["0"], STACK)
    assert (result["0"].shards, dict(result["0"].attrs)) == (image["0"].shards, {"gain": 2})
    described = ome_types.from_xml((output / "OME/METADATA.ome.xml").read_bytes(), validate=True)
    assert described.images[0].pixels.type.value == "float"
