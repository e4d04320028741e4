#!/usr/bin/env bash
# Installs the Linux wheel in dist/, an sdist and a git URL of the last commit, and runs each one's
# demo outside the checkout. Dependencies come from the Python on the PATH.
set -euo pipefail
project=$(git rev-parse --show-toplevel)
python=$(python -c "import sys; print(sys.executable)")
dependencies=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

install=("$python" -m pip install --quiet --no-deps --no-cache-dir --target site)

demo() {
  for command in demo info; do
    # -S keeps a development install out of sight, and the empty PATH every compiler.
    PATH='' PYTHONPATH="site:$dependencies" "$python" -S site/bin/lowlight $command || exit
  done | grep -E "^Wrote|CUDA kernels"
  rm -r site lowlight-demo.png
}

PATH='' "${install[@]}" --no-index --only-binary :all: --find-links "$project/dist" lowlight-ext
demo

git clone --quiet "$project" source
(cd source && python -c "from scikit_build_core.build import build_sdist; build_sdist('..')")
# The wheel has shown that the CUDA kernels, which take minutes, compile.
export SKBUILD_CMAKE_DEFINE=LOWLIGHT_CUDA=OFF
for package in ./*.tar.gz "git+file://$project"; do
  "${install[@]}" "$package"
  demo
done
