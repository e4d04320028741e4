"""Builds and audits the wheels of every platform on one x86-64 Linux machine.

It needs micromamba, for each platform's Python headers and tools, and nvcc. Each platform keeps
its build folder, so the kernels are compiled once and only the binding for each Python.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, DIST, PYPROJECT, from_conda_forge, run

PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PYPROJECT["project"]["classifiers"]))


@dataclass(frozen=True)
class Platform:
    tag: str
    conda: str
    system: str
    processor: str
    suffix: str
    zig_target: str | None


# The oldest systems are those of torch's own wheels.
PLATFORMS = {
    "windows": Platform(
        "win_amd64", "win-64", "Windows", "AMD64", ".cp{}-win_amd64.pyd", "x86_64-windows-gnu"
    ),
    "macos": Platform(
        "macosx_14_0_arm64",
        "osx-arm64",
        "Darwin",
        "arm64",
        ".cpython-{}-darwin.so",
        "aarch64-macos.14.0-none",
    ),
    "linux-arm": Platform(
        "manylinux_2_28_aarch64",
        "linux-aarch64",
        "Linux",
        "aarch64",
        ".cpython-{}-aarch64-linux-gnu.so",
        "aarch64-linux-gnu.2.28",
    ),
    # nvcc's host code needs GCC's C++ library, which Zig does not have.
    "linux": Platform(
        "manylinux_2_28_x86_64",
        "linux-64",
        "Linux",
        "x86_64",
        ".cpython-{}-x86_64-linux-gnu.so",
        None,
    ),
}


def compilers(platform: Platform) -> dict[str, object]:
    if platform.zig_target:
        return {"LOWLIGHT_ZIG_TARGET": platform.zig_target, "LOWLIGHT_CUDA": "OFF"}
    gcc = from_conda_forge(BUILD / "gcc", "linux-64", "gxx_linux-64=14", "sysroot_linux-64=2.28")
    for specs in gcc.glob("lib/gcc/*/*/specs"):
        specs.unlink()  # They would have every module look for libraries in this folder.
    compiler = gcc / "bin/x86_64-conda-linux-gnu-g++"
    return {
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_CUDA_HOST_COMPILER": compiler,
        "CMAKE_CUDA_COMPILER": shutil.which("nvcc") or sys.exit("the Linux wheel needs nvcc"),
        "CMAKE_MODULE_LINKER_FLAGS": "-static-libstdc++ -static-libgcc",
    }


def headers(platform: Platform, python: str) -> dict[str, object]:
    prefix = BUILD / "headers" / f"{platform.conda}-{python}"
    # The build string keeps out the free-threaded Pythons.
    build = f"*_cp{python.replace('.', '')}" if int(python[2:]) >= 13 else "*_cpython"
    from_conda_forge(prefix, platform.conda, "--no-deps", f"python={python}.*={build}")
    if platform.system != "Windows":
        return {"Python_INCLUDE_DIR": prefix / f"include/python{python}"}
    library = prefix / f"libs/python{python.replace('.', '')}.lib"
    return {"Python_INCLUDE_DIR": prefix / "include", "Python_LIBRARY": library}


def build(platform: Platform, python: str, folder: Path) -> Path:
    version = python.replace(".", "")
    defines = {
        "CMAKE_SYSTEM_NAME": platform.system,
        "CMAKE_SYSTEM_PROCESSOR": platform.processor,
        **compilers(platform),
        **headers(platform, python),
    }
    settings = {
        "build-dir": BUILD / "wheels" / platform.tag,
        "wheel.tags": f"cp{version}-cp{version}-{platform.tag}",
        "cmake.python-hints": "false",
        **{f"cmake.define.{name}": value for name, value in defines.items()},
    }
    run(
        *(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder),
        *(f"-C{name}={value}" for name, value in settings.items()),
        SETUPTOOLS_EXT_SUFFIX=platform.suffix.format(version),
    )
    return next(folder.glob("*.whl"))


def audit(platform: Platform, wheel: Path) -> None:
    """Write the wheel to dist/, if it needs no library or version beyond its platform's."""
    if platform.system == "Linux":
        # It lets us name only tags of its own processor. On others it works the tag out.
        tag = platform.tag if platform.processor == "x86_64" else "auto"
        run("auditwheel", "repair", "--only-plat", "--plat", tag, "-w", DIST, wheel)
    elif platform.system == "Windows":
        run("delvewheel", "repair", "-w", DIST, wheel)
    else:
        tools = from_conda_forge(BUILD / "cctools", "linux-64", "cctools_impl_osx-arm64") / "bin"
        for name in ("otool", "install_name_tool", "lipo"):
            (wheel.parent / name).symlink_to(next(tools.glob(f"arm64-apple-*-{name}")))
        path = f"{wheel.parent}:{os.environ['PATH']}"
        run("delocate-wheel", "--require-archs", "arm64", "-w", DIST, wheel, PATH=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--pythons", nargs="+", choices=PYTHONS, default=PYTHONS)
    arguments = parser.parse_args()
    for name in arguments.platforms:
        for python in arguments.pythons:
            with tempfile.TemporaryDirectory() as folder:
                audit(PLATFORMS[name], build(PLATFORMS[name], python, Path(folder)))


if __name__ == "__main__":
    main()
