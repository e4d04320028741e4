"""What CMake makes of the tools that it finds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CMAKE = shutil.which("cmake", path=Path(sys.executable).parent)
NVCC = shutil.which("nvcc")


@pytest.mark.skipif(not (CMAKE and NVCC and sys.platform == "linux"), reason="needs cmake and nvcc")
def test_an_nvcc_that_is_too_old_costs_only_the_cuda_kernels(tmp_path):
    old = tmp_path / "nvcc"
    old.write_text(f"""#!/bin/sh
case "$*" in *compute_90*) echo "Unsupported gpu architecture 'compute_90'" >&2; exit 1;; esac
exec {NVCC} "$@"
""")
    old.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "CUDACXX": str(old)}
    found = f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_PREFIX_PATH={';'.join(sys.path)}"
    command = [CMAKE, Path(__file__).parents[1], "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *found]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "without CUDA kernels" in run.stderr
    compiled = (tmp_path / "compile_commands.json").read_text()
    assert "no nvcc that compiles for the architectures 75-real, 80-real, 90" in compiled
    assert '.cu"' not in compiled
