"""The versions of OME-Zarr, and stores of several images."""

from xml.etree import ElementTree as ET

import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from files import copied, valid_ome, write_czi
from scenes import micrograph

from lowlight_ext import enhance_file

IMAGE = micrograph((2, 24, 40))
AXES = [{"name": "c", "type": "channel"}] + [
    {"name": name, "type": "space", "unit": "nanometer"} for name in "yx"
]


def write_image(group, multiscale, version):
    group.create_array("0", data=IMAGE)
    group.attrs["ome"] = {"version": version, "multiscales": [multiscale]}


def of_version_6(axes, output):
    steps = [
        {"type": "scale", "scale": [1, 3, 2]},
        {"type": "translation", "translation": [0, 30, 20]},
    ]
    placing = {"type": "sequence", "transformations": steps, "output": output}
    atlas = {"name": "atlas", "axes": [{"name": name} for name in "ijk"]}
    return {
        "coordinateSystems": [atlas, {"name": "own", "axes": axes}],
        "datasets": [{"path": "0", "coordinateTransformations": [placing]}],
        "coordinateTransformations": [{"type": "scale", "scale": [9, 9, 9], "output": "atlas"}],
    }


@pytest.mark.parametrize("output", [{"name": "own"}, "own"])
def test_version_6_has_its_own_coordinate_system(tmp_path, output):
    write_image(zarr.create_group(tmp_path / "a.zarr"), of_version_6(AXES, output), "0.6")
    result = copied(tmp_path / "a.zarr")
    assert np.array_equal(tifffile.imread(result), IMAGE)
    pixels = valid_ome(result).images[0].pixels
    assert (pixels.size_c, pixels.physical_size_y, pixels.physical_size_x) == (2, 3, 2)
    assert (pixels.physical_size_x_unit.value, pixels.planes[0].position_x) == ("nm", 20)


def test_a_scene_keeps_its_transformations_and_its_field_of_displacements(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": {"scene": {}}})
    image, vectors = of_version_6(AXES, "own"), [{"name": "d", "type": "displacement"}, *AXES[1:]]
    write_image(root.create_group("tile"), image, "0.6")
    write_image(root.create_group("warp"), of_version_6(vectors, "own"), "0.6")
    result = zarr.open_group(enhance_file(tmp_path / "a.zarr", tmp_path / "b.zarr")[0], mode="r")
    assert result["tile"].attrs["ome"]["multiscales"] == [image]
    assert not np.array_equal(result["tile/0"], IMAGE)
    assert np.array_equal(result["warp/0"], IMAGE)


def test_paths_may_be_numbers_and_early_stores_may_have_fewer_axes(tmp_path):
    write_image(zarr.create_group(tmp_path / "a.zarr"), {"datasets": [{"path": 0}]}, "0.2")
    assert valid_ome(copied(tmp_path / "a.zarr")).images[0].pixels.size_z == 2
    assert np.array_equal(zarr.open_group(copied(tmp_path / "a.zarr", "b.zarr"))["0"], IMAGE)


def test_axes_that_do_not_fit_are_refused_plainly(tmp_path):
    multiscale = {"axes": AXES[1:], "datasets": [{"path": "0"}]}
    write_image(zarr.create_group(tmp_path / "a.zarr"), multiscale, "0.5")
    with pytest.raises(ValueError, match=r"a\.zarr: it names 2 axes, which do not fit its shape"):
        copied(tmp_path / "a.zarr")


def test_several_series_are_listed_where_viewers_look(tmp_path):
    write_czi(tmp_path / "a.czi", IMAGE[None])
    store = copied(copied(tmp_path / "a.czi", "b.zarr"), "c.zarr", dtype="float32")
    xml, root = (store / "OME/METADATA.ome.xml").read_text("utf-8"), zarr.open_group(store)
    ome_types.validate_xml(xml)
    # napari-ome-zarr takes each group's name from an image's identifier.
    names = [each.get("ID").removeprefix("Image:") for each in ET.fromstring(xml)]
    assert names == root["OME"].attrs["ome"]["series"] == ["0", "1"]
    for name, image in zip(names, ome_types.from_xml(xml).images, strict=True):
        pixels, array = image.pixels, root[f"{name}/0"]
        assert (pixels.size_c, pixels.size_y, pixels.size_x) == array.shape
        assert pixels.type.numpy_dtype == array.dtype
