PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
STRICT ?= OFF
WORKERS ?= 2
BIN := $(CURDIR)/.venv/bin
NATIVE := CMakeLists.txt $(shell find cmake csrc tests/cuda_emulation -type f)

.PHONY: demo test test-oldest test-newest lint asan benchmark quality gpu-check wheels package-check \
	platform-check export-check

demo: .venv/built
	$(BIN)/lowlight demo

test: .venv/built .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -p xdist --numprocesses $(WORKERS) --dist loadgroup

# The file tests, with each library that they use at the lower bound in pyproject.toml.
test-oldest: .venv/built .venv/dev
	$(BIN)/python tests/requirements.py --oldest formats video > .venv/oldest.txt
	rm -rf build/oldest
	$(BIN)/pip install --quiet --no-deps -t build/oldest -r .venv/oldest.txt
	PYTHONPATH=$(CURDIR)/build/oldest $(BIN)/pytest tests/formats tests/runs tests/test_cli.py

# All tests, on the package as `pip install ".[napari]"` gives it today. That comes last, so that no
# tool of the tests holds a library back.
NEWEST := $(CURDIR)/build/newest/venv/bin
test-newest: build/newest/tools
	PATH="$(NEWEST):$$PATH" pip install --quiet --upgrade --upgrade-strategy eager ".[napari]" \
		--no-warn-conflicts --no-build-isolation -Cbuild-dir=build/newest/cmake \
		-Ccmake.define.LOWLIGHT_EMULATION=ON -Ccmake.define.LOWLIGHT_STRICT=$(STRICT)
	$(NEWEST)/python -c "import sys, torch; print(sys.version, 'with torch', torch.__version__)"
	CI=true PYTHONSAFEPATH=1 OMP_NUM_THREADS=1 $(NEWEST)/pytest -p xdist --numprocesses $(WORKERS) \
		--dist loadgroup $(ARGS)

build/newest/tools: pyproject.toml
	test -x $(NEWEST)/python || $(NEWEST_PYTHON) -m venv build/newest/venv
	$(NEWEST)/pip install --quiet --upgrade --group build --group test
	touch $@

lint: .venv/built .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(filter %.h %.cpp %.inc %.cu %.cuh,$(NATIVE))

benchmark: .venv/built .venv/dev .venv/benchmark
	for name in ops end_to_end inputs streaming video storage plugin; do $(BIN)/python benchmarks/$$name.py || exit; done

quality: .venv/built .venv/dev .venv/benchmark
	$(BIN)/python benchmarks/quality.py

wheels: .venv/wheels
	PATH="$(BIN):$$PATH" python tools/wheels.py $(ARGS)

package-check: .venv/built .venv/wheels
	PATH="$(BIN):$$PATH" python tools/wheels.py --platforms linux \
		--pythons $$($(BIN)/python -c "import sysconfig; print(sysconfig.get_python_version())")
	PATH="$(BIN):$$PATH" bash tools/check_packages.sh

platform-check: .venv/built .venv/wheels
	PATH="$(BIN):$$PATH" python tools/wheels.py --platforms windows linux-arm --pythons 3.12
	PATH="$(BIN):$$PATH" python tools/platform_check.py $(ARGS)

# bioimageio.spec 0.5.12 validates no model with pydantic 2.14.
export-check: .venv/built .venv/dev
	$(PYTHON) -m venv build/export
	build/export/bin/pip install --quiet "bioimageio.core[onnx]" "pydantic<2.13"
	$(BIN)/python tools/export_check.py build/export/bin

# Python is not built with the sanitizer, so its runtime has to be loaded first.
asan: .venv/built .venv/dev
	PATH="$(BIN):$$PATH" pip install --no-deps --no-build-isolation --upgrade -t build/asan/site . \
		-Cbuild-dir=build/asan/cmake -Ccmake.define.LOWLIGHT_ASAN=ON \
		-Ccmake.define.LOWLIGHT_EMULATION=ON -Ccmake.define.LOWLIGHT_CUDA=OFF
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 \
		PYTHONPATH="build/asan/site:$$(echo .venv/lib/*/site-packages)" $(BIN)/python -SP -m pytest \
		tests/ops/test_bad_input.py tests/ops/test_values.py tests/test_engine.py tests/test_tape.py \
		tests/pipeline/test_fused_passes.py

# These use the Python and torch that are already installed, and no network. Each part can run alone.
GPU_SANITIZERS := gpu-memcheck gpu-racecheck gpu-synccheck
GPU_PARTS := gpu-build gpu-test gpu-train $(GPU_SANITIZERS) gpu-benchmark-ops gpu-benchmark-end_to_end
GPU_ENV := PYTHONUNBUFFERED=1 PYTHONPATH="$(CURDIR)/build/gpu/site:$$PYTHONPATH"
.PHONY: gpu-present $(GPU_PARTS)

gpu-check: gpu-present
	$(MAKE) --keep-going $(GPU_PARTS)

gpu-present:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'no GPU found')"

build/gpu/built: $(NATIVE) $(shell find lowlight_ext -name '*.py' -o -name '*.safetensors') | gpu-present
	CUDAARCHS=$${CUDAARCHS:-native} $(PYTHON) -m pip install --no-index --no-deps --no-build-isolation \
		--upgrade -t build/gpu/site . -Cbuild-dir=build/gpu/cmake
	touch $@

gpu-build: build/gpu/built

gpu-test: build/gpu/built
	$(GPU_ENV) $(PYTHON) -P -m pytest -k gpu tests/ops tests/pipeline/test_devices.py

gpu-train: build/gpu/built
	$(GPU_ENV) $(PYTHON) -P -m pytest -k gpu tests/training/test_training.py

$(GPU_SANITIZERS): build/gpu/built
	$(GPU_ENV) PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $(@:gpu-%=%) \
		--error-exitcode 1 --kernel-name kns=lowlight $(PYTHON) -P -m pytest -q \
		tests/ops/test_values.py tests/ops/test_tone_grid.py \
		-k "gpu and (odd_sizes or every_way or channels_last or coarser)"

gpu-benchmark-ops gpu-benchmark-end_to_end: build/gpu/built
	$(GPU_ENV) $(PYTHON) benchmarks/$(@:gpu-benchmark-%=%).py --device cuda

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --group build --group torch
	touch $@

.venv/built: .venv/tools $(NATIVE)
	PATH="$(BIN):$$PATH" pip install --no-build-isolation -e . -Cbuild-dir=build/dev \
		-Ccmake.define.LOWLIGHT_EMULATION=ON -Ccmake.define.LOWLIGHT_STRICT=$(STRICT)
	touch $@

# The tests and mypy need the readers of the extras `formats` and `video`.
.venv/dev: .venv/tools
	$(BIN)/python tests/requirements.py formats video > .venv/formats.txt
	$(BIN)/pip install --quiet --group dev -r .venv/formats.txt
	touch $@

.venv/benchmark .venv/wheels: .venv/tools
	$(BIN)/pip install --quiet --group $(@F)
	touch $@
