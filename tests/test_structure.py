"""The rules of docs/architecture.md, and the private parts of torch that we lean on."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from files import HAS_CZI
from scenes import MODELS

from lowlight_ext.ops import native

ROOT = Path(__file__).parents[1]
LAYERS = [
    "ops",
    "networks",
    "noise",
    "image",
    "engine",
    "methods",
    "pipeline",
    "module",
    "formats",
    "runs",
    "training",
    "viewer",
    "cli",
]


def nodes(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            yield path.name, node


def imported(folder):
    """Yield each file's name with each dotted name that it takes from the library."""
    for file, node in nodes(folder):
        if isinstance(node, ast.ImportFrom | ast.Import):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{start}{alias.name}".split(".") for alias in node.names)
            yield from (
                (file, name[1:]) for name in names if name[0] == "lowlight_ext" and name[1:]
            )


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    above = LAYERS[LAYERS.index(package) + 1 :]
    assert not [found for found in imported(f"lowlight_ext/{package}") if found[1][0] in above]


def test_only_the_engine_chooses_between_a_native_pass_and_torch():
    asking = {
        path.parent.name
        for path in (ROOT / "lowlight_ext").rglob("*.py")
        if "are_faster_on" in path.read_text("utf-8")
    }
    assert asking == {"engine"}


def test_no_modules_import_each_other():
    """Imports inside functions, and those for type checkers, count too."""
    paths = [*(ROOT / "lowlight_ext").rglob("*.py"), *(ROOT / "napari_lowlight").rglob("*.py")]
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
    needs = {module: set() for module in modules}
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                needs[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                needs[module] |= {name if name in modules else node.module for name in names}
    order = list(graphlib.TopologicalSorter(needs).static_order())  # A cycle raises, and is named.
    assert order.index("lowlight_ext.engine.race") < order.index("lowlight_ext.engine.kernels")


def test_reading_a_file_needs_no_torch():
    script = "import sys; from lowlight_ext.formats import dispatch, registry; "
    script += f"[each.reader for each in registry.FORMATS if {HAS_CZI} or each.name != 'CZI']; "
    script += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_arrays_need_none_of_the_libraries_for_files(tmp_path):
    """The machines for `make gpu-check` lack them."""
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["imagecodecs", "zarr", "dask", "ome_types"]))
from lowlight_ext import Enhancer, Stream, samples, train
dark = samples.dim_photo()[:64, :64]
train("photo", low=[dark], high=[Stream()(dark)], steps=1, output={str(tmp_path / "w")!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("package", ["pipeline", "formats", "runs"])
def test_no_model_is_named(package):
    names = re.compile(f"({'|'.join(MODELS)})(method)?", re.IGNORECASE)
    words = [
        (file, getattr(node, field))
        for file, node in nodes(f"lowlight_ext/{package}")
        for field in ("value", "id", "name", "attr")
        if isinstance(getattr(node, field, None), str)
    ]
    words += [(file, part) for file, name in imported(f"lowlight_ext/{package}") for part in name]
    assert len(words) > 1000
    assert not [found for found in words if names.fullmatch(found[1])]


def test_the_plugin_uses_the_public_names_and_the_facade():
    names = [name for _, name in imported("napari_lowlight")]
    assert names
    assert all(len(name) == 1 or (name[0], len(name)) == ("viewer", 2) for name in names), names


def test_torch_still_marks_constant_functions_as_we_do():
    marked = vars(torch.compiler.assume_constant_result(lambda: None))
    assert marked
    assert marked.items() <= vars(native.has_kernels).items()


def test_torch_still_has_its_guard_against_autograd():
    with torch._C._AutoDispatchBelowAutograd():
        assert (torch.ones(1, requires_grad=True) * 2).grad_fn is None
