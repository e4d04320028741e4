#!/usr/bin/env bash
# Installs the committed project in each way that users can, with and without CUDA, and runs the
# demo outside the checkout. Dependencies come from the Python on the PATH.
set -euo pipefail
project=$(git rev-parse --show-toplevel)
dependencies=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

git clone --quiet "$project" source
(cd source && python -c "from scikit_build_core.build import build_sdist; build_sdist('..')")
for cuda in ${WITH_CUDA:-OFF ON}; do
  export SKBUILD_CMAKE_DEFINE="LOWLIGHT_CUDA=$cuda"
  pip wheel --quiet --no-deps --no-cache-dir ./source
  for package in ./*.whl ./*.tar.gz "git+file://$project"; do
    rm -rf site
    pip install --quiet --no-deps --no-cache-dir --target site "$package"
    # -S keeps a development install out of sight.
    PYTHONPATH="site:$dependencies" python -S -m lowlight_ext demo
    PYTHONPATH="site:$dependencies" python -S -m lowlight_ext info | grep "CUDA kernels"
  done
done
