"""Installs the wheels of other platforms from dist/, and tests them under Wine and QEMU.

It needs micromamba, and Debian's wine and qemu-user. Further arguments replace pytest's.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, DIST, PYPROJECT, ROOT, from_conda_forge, run

PYTHON = "3.12"
HOME = BUILD / "platforms"
# Those of the release workflow, after its demo and the word "pytest".
WINDOWS_TESTS = PYPROJECT["tool"]["cibuildwheel"]["test-command"][-1].split()[1:]
WINDOWS_TESTS.append("--ignore=tests/runs/test_cluster.py")  # A cluster never closes under Wine.
# Wine's C library lacks functions that NumPy and torch call, and its C++ library corrupts memory
# when torch passes on an exception.
MICROSOFTS_OWN = "ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1"


@dataclass(frozen=True)
class Guest:
    """A Python of another platform, and the tests that it is to pass."""

    command: list[object]
    variables: dict[str, object]
    tests: list[str]

    def python(self, *arguments: object) -> None:
        # A safe path keeps the checkout from hiding the wheel, in child processes too.
        run(*self.command, *arguments, PYTHONSAFEPATH=1, PYTHONPATH="", **self.variables)


def install(site: Path, platform: str, *arguments: object) -> None:
    """Unlike pip, uv reads the requirements' markers for the platform that it installs for."""
    target = "--target", site, "--python-platform", platform, "--python-version", PYTHON
    run("uv", "pip", "install", "--quiet", *target, *arguments)


def wheel(platform: str) -> Path:
    version = PYPROJECT["project"]["version"]
    (found,) = DIST.glob(f"*-{version}-cp{PYTHON.replace('.', '')}-*{platform}.whl")
    return found


def windows() -> Guest:
    prefix = from_conda_forge(HOME / "windows", "win-64", f"python={PYTHON}")
    variables = {
        "WINEPREFIX": HOME / "wine",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{MICROSOFTS_OWN}=n,b;mscoree,mshtml,winedbg.exe=",
        "WINEPATH": prefix / "Library/bin",
        "KMP_AFFINITY": "disabled",
    }
    if not (prefix / "bcryptprimitives.dll").exists():
        run("wine", "winecfg", "-v", "win10", **variables)
        # Its queries hang under Wine, and Python does without it.
        (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        zig = sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu", "-O3", "-s"
        run(*zig, "-shared", "-o", prefix / "bcryptprimitives.dll", ROOT / "tools/process_prng.c")
    shutil.copy(ROOT / "tools/wine_startup.py", prefix / "Lib/sitecustomize.py")

    project, groups = PYPROJECT["project"], PYPROJECT["dependency-groups"]
    torch = [each for each in groups["build"] if each.startswith("torch")]
    extras = project["optional-dependencies"]
    needs = [*project["dependencies"], *extras["formats"], *extras["video"], *torch]
    install(prefix / "Lib/site-packages", "windows", *needs, *groups["test"], "pip")
    # Under Wine, Python fails to start if a standard stream is a file.
    wine = "bash", "-o", "pipefail", "-c", 'true | wine "$@" 2>&1 | cat', "bash"
    guest = Guest([*wine, prefix / "python.exe"], variables, WINDOWS_TESTS)
    reinstall = "install --quiet --no-index --no-deps --force-reinstall --no-warn-script-location"
    guest.python("-m", "pip", *reinstall.split(), wheel("win_amd64").relative_to(ROOT))
    return guest


def arm() -> Guest:
    # With the oldest C library that the wheel's tag promises to work with.
    packages = f"python={PYTHON}", "sysroot_linux-aarch64=2.28"
    prefix = from_conda_forge(HOME / "arm", "linux-aarch64", *packages)
    site, platform = prefix / f"lib/python{PYTHON}/site-packages", "aarch64-manylinux_2_28"
    # Later torches on PyPI bring gigabytes of CUDA to Arm.
    needs = [each for each in PYPROJECT["project"]["dependencies"] if not each.startswith("torch")]
    install(site, platform, *needs, "torch==2.10.0", "hypothesis", "pytest")
    install(site, platform, "--no-deps", "--reinstall", wheel("aarch64"))
    sysroot = prefix / "aarch64-conda-linux-gnu/sysroot"
    command = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", sysroot, prefix / "bin/python"]
    variables: dict[str, object] = {"QEMU_SET_ENV": f"LD_LIBRARY_PATH={prefix / 'lib'}"}
    return Guest(command, variables, ["tests/ops/test_values.py", "tests/test_engine.py"])


GUESTS = {"windows": windows, "arm": arm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GUESTS)
    arguments, for_pytest = parser.parse_known_args()
    HOME.mkdir(parents=True, exist_ok=True)
    pixels = "tools/pixels.py", (HOME / "linux.npz").relative_to(ROOT)
    if not for_pytest:
        run(sys.executable, pixels[0], "save", pixels[1])
    for name in [arguments.only] if arguments.only else GUESTS:
        guest = GUESTS[name]()
        if not for_pytest:
            guest.python(pixels[0], "compare", pixels[1])
        guest.python("-m", "pytest", "-p", "no:cacheprovider", *(for_pytest or guest.tests))


if __name__ == "__main__":
    main()
