"""What the scripts in this folder share."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD, DIST = ROOT / "build", ROOT / "dist"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def run(*command: object, cwd: Path = ROOT, **variables: Any) -> None:
    """Run a command, with some more variables in its environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(word) for word in command], cwd=cwd, env=environment, check=True)


def from_conda_forge(prefix: Path, platform: str, *arguments: str) -> Path:
    """Install packages for any platform into `prefix`, unless that has been done."""
    done = prefix / ".complete"
    if not done.exists() or done.read_text() != repr(arguments):
        shutil.rmtree(prefix, ignore_errors=True)
        create = "micromamba create --quiet --yes --override-channels --channel conda-forge"
        place = "--platform", platform, "--prefix", prefix
        run(*create.split(), *place, *arguments, CONDA_OVERRIDE_OSX="14.0")
        done.write_text(repr(arguments))
    return prefix
