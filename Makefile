# Each target installs what it needs: Debian packages through apt, and Python packages into .venv.

PYTHON ?= python3
PYTHONS ?= $(PYTHON)
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
VENV ?= .venv
BUILD ?= build
FUZZ_TARGETS ?= load optimize run
FUZZ_SECONDS ?= 900
GPU_PYTHON_VERSION ?= 3.12
GPU_REPORT ?= $(BUILD)-gpu-report
GPU_STAGES ?=

BIN := $(abspath $(VENV))/bin
SANITIZED := $(BUILD)-sanitize
THREADED := $(BUILD)-threads
FUZZ_BUILD := $(BUILD)-fuzz
WHEEL_BUILD := $(BUILD)-wheel
GPU_BUILD := $(BUILD)-gpu
GPU_DEPS := $(BUILD)-gpu-deps
BUILD_PACKAGES := ca-certificates ccache cmake g++ libfmt-dev libgtest-dev libhwy-dev libprotozero-dev \
                  libre2-dev libutf8proc-dev ninja-build nlohmann-json3-dev python3-dev python3-venv
LINT_PACKAGES := clang-22 clang-format-19 clang-tidy-22 git
NEON_PACKAGES := g++-aarch64-linux-gnu googletest qemu-user
TEST_PACKAGES := libpfm4
SLOW_PACKAGES := chromium
SLOW_STAMPS := $(VENV)/slow.installed $(VENV)/packages.installed $(VENV)/tensorrt.installed
CONFIGURE := cmake -S . -G Ninja --log-level=WARNING -DSARDONYX_PYTHON=ON -DSARDONYX_TESTS=ON \
             -DPython_EXECUTABLE=$(BIN)/python $(CMAKE_FLAGS)
LIST_FILES := git ls-files -z --cached --others --exclude-standard
# The tests of a file stay in one process, where they share its fixtures, such as a Ray cluster.
PYTEST := $(BIN)/pytest -q --numprocesses=$(JOBS) --maxprocesses=8 --dist=loadfile
SANITIZER_FLAGS := -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-Og
COPY_PACKAGE := tar -C python --exclude='*.so*' --exclude=__pycache__ -c sardonyx

export HF_HUB_DISABLE_TELEMETRY := 1
export ORT_DISABLE_TELEMETRY := 1
export SARDONYX_BUILD_DIR := $(BUILD)

.NOTPARALLEL:
.PHONY: build demo wheel test test-all test-slow test-sanitized test-threads test-threads-python test-installs test-neon \
        lint format fuzz gpu-deps gpu-check gpu-rehearsal configure emulator build-tests build-sanitized \
        build-threads build-neon build-tools lint-tools system-packages python-packages
.SECONDEXPANSION:
.DELETE_ON_ERROR:

build: configure
	cmake --build $(BUILD) -j $(JOBS) --target _core sardonyx_forward

demo: $(VENV)/demo.installed build
	$(BIN)/python examples/demo.py

test: $(VENV)/test.installed build-tests
	@tools/install_packages.sh $(TEST_PACKAGES)
	$(BUILD)/sardonyx_tests --gtest_brief=1
	[ ! -e $(BUILD)/sardonyx_cuda_tests ] || $(BUILD)/sardonyx_cuda_tests --gtest_brief=1
	$(PYTEST)

test-all: test test-slow test-sanitized test-threads test-neon lint

test-slow: $(SLOW_STAMPS) build emulator
	cmake --build $(BUILD) -j $(JOBS) --target sardonyx_slots
	@tools/install_packages.sh $(SLOW_PACKAGES)
	$(PYTEST) -m slow

# Python itself is not instrumented, so the sanitizer is preloaded, and the interpreter's leaks are ignored.
test-sanitized: $(VENV)/test.installed build-sanitized
	ASAN_OPTIONS=allocator_may_return_null=1 $(SANITIZED)/sardonyx_tests --gtest_brief=1
	$(COPY_PACKAGE) | tar -C $(SANITIZED)/python -x
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=allocator_may_return_null=1:detect_leaks=0 PYTHONPATH=$(abspath $(SANITIZED))/python \
	  $(PYTEST) --capture=sys tests/python/ops tests/python/passes tests/python/conformance/test_node_cases.py

# ThreadSanitizer needs its libraries at fixed addresses, and cannot follow a fork that starts threads.
test-threads: build-threads
	setarch -R env TSAN_OPTIONS=halt_on_error=1 $(THREADED)/sardonyx_thread_tests --gtest_brief=1 --gtest_filter='-*Fork'

# Nor can it follow the locks of NumPy's BLAS.
test-threads-python: $(VENV)/test.installed build-threads
	cmake --build $(THREADED) -j $(JOBS) --target _core
	$(COPY_PACKAGE) | tar -C $(THREADED)/python -x
	setarch -R env LD_PRELOAD="$$($(CXX) -print-file-name=libtsan.so)" TSAN_OPTIONS=halt_on_error=1 \
	  OPENBLAS_NUM_THREADS=1 PYTHONPATH=$(abspath $(THREADED))/python $(BIN)/python -m pytest -q --capture=sys \
	  tests/python/process tests/python/cpu tests/python/api/test_profiling.py \
	  -k 'not forked and not out_of_memory and not reused and not summed'

# NVIDIA's libraries stay outside: they come from NVIDIA's own packages, or from the system.
wheel: $(VENV)/wheel.installed
	rm -rf $(WHEEL_BUILD)/unrepaired
	CMAKE_ARGS='$(CMAKE_FLAGS)' CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m build --wheel --no-isolation \
	  -Cbuild-dir=$(WHEEL_BUILD) --outdir $(WHEEL_BUILD)/unrepaired
	PATH="$(BIN):$$PATH" auditwheel repair --exclude 'libcudnn*' --exclude 'libcublas*' --wheel-dir dist \
	  $(WHEEL_BUILD)/unrepaired/*.whl

test-installs: demo
	tools/check_installs.sh $(PYTHONS)

# Checks that are called rather than inlined keep this build to minutes.
fuzz: $(VENV)/test.installed build emulator
	@tools/install_packages.sh clang-22 libclang-rt-22-dev llvm-22
	cmake -S . -B $(FUZZ_BUILD) -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_BUILD_TYPE=None \
	  -DSARDONYX_SANITIZE=address,undefined,fuzzer-no-link \
	  -DCMAKE_CXX_FLAGS='-O1 -gline-tables-only -fno-sanitize-address-use-after-scope -fsanitize-address-outline-instrumentation'
	cmake --build $(FUZZ_BUILD) -j $(JOBS) --target sardonyx_fuzzer
	[ -d $(FUZZ_BUILD)/seeds ] || { $(BIN)/python tests/python/support/fuzz_seeds.py $(FUZZ_BUILD)/seeds.partial && \
	  mv $(FUZZ_BUILD)/seeds.partial $(FUZZ_BUILD)/seeds; }
	for target in $(FUZZ_TARGETS); do tools/fuzz.sh $(FUZZ_BUILD) $$target $(FUZZ_SECONDS) || exit; done

test-neon: build-neon
	ctest --test-dir $(BUILD)-neon -j $(JOBS) --output-on-failure

# A machine with a GPU may have no network, so the headers and libraries that the engine needs travel with the
# sources. So do two Python packages, because the answers that the tests expect change with their versions.
gpu-deps: RE2 = $(shell $(CXX) -print-file-name=libre2.so)
gpu-deps: UTF8PROC = $(shell $(CXX) -print-file-name=libutf8proc.so)
gpu-deps: $(VENV)/base.installed build-tools
	rm -rf $(GPU_DEPS)
	mkdir $(GPU_DEPS)
	cp -rL $(addprefix /usr/include/,fmt hwy nlohmann protozero re2) $(wildcard /usr/include/absl) $(GPU_DEPS)
	cp -L /usr/include/utf8proc.h $(UTF8PROC)* $(RE2)* $$(ldd $(RE2) | grep -o '/[^ ]*libabsl[^ ]*') $(GPU_DEPS)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-compile --only-binary=:all: \
	  --python-version $(GPU_PYTHON_VERSION) --target $(GPU_DEPS)/python \
	  $$(grep -hE '^(ml_dtypes|onnx)==' requirements/*.txt)
	cp -r $(VENV)/lib/python*/site-packages/tvm_ffi/include/dlpack $(GPU_DEPS)

# These two install nothing: $(PYTHON) must have PyTorch and the rest already. See benchmarks/README.md.
gpu-check: GPU_SECONDS ?= 480
gpu-rehearsal: GPU_SECONDS ?= 3600
gpu-rehearsal: REHEARSAL := --rehearse
gpu-check gpu-rehearsal:
	@[ -d $(GPU_DEPS) ] || { echo 'Run `make gpu-deps` where there is a network, and bring $(GPU_DEPS).'; exit 1; }
	@PYTHONPATH="$(abspath $(GPU_DEPS))/python$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py $(REHEARSAL) \
	  --stages $(GPU_STAGES) --build $(GPU_BUILD) --report '$(GPU_REPORT)' --seconds $(GPU_SECONDS) --jobs $(JOBS) -- \
	  -DCMAKE_INCLUDE_PATH=$(abspath $(GPU_DEPS)) -DCMAKE_LIBRARY_PATH=$(abspath $(GPU_DEPS)) $(CMAKE_FLAGS)

# clang-tidy needs a third of the time with precompiled headers, but only Clang's will do. It reads the files in the
# groups that the build compiles, and the CUDA library's only where there is a toolkit.
lint: lint-tools
	NVCC_APPEND_FLAGS=-allow-unsupported-compiler $(CONFIGURE) -B $(BUILD)-lint -DCMAKE_CXX_COMPILER=clang++-22
	ninja -C $(BUILD)-lint -t targets all | sed -n 's/\.pch:.*/.pch/p' | xargs ninja -C $(BUILD)-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(LIST_FILES) '*.cc' '*.cu' '*.h' | xargs -0 clang-format-19 --dry-run --Werror
	sed -n 's/^ *"file": "\(.*\(\.cc\|_cxx\.cxx\)\)".*/\1/p' $(BUILD)-lint/compile_commands.json | grep -v /_deps/ | \
	  sort -u | xargs -d '\n' -n 1 -P $(JOBS) clang-tidy-22 --quiet --config-file=.clang-tidy -p $(BUILD)-lint

format: lint-tools
	$(BIN)/ruff check --quiet --select I --fix
	$(BIN)/ruff format
	$(LIST_FILES) '*.cc' '*.cu' '*.h' | xargs -0 clang-format-19 -i

configure: $(VENV)/base.installed
	$(CONFIGURE) -B $(BUILD)

emulator: configure
	cmake --build $(BUILD) -j $(JOBS) --target sardonyx_emulator

build-tests: configure
	cmake --build $(BUILD) -j $(JOBS)

build-sanitized: $(VENV)/base.installed
	$(CONFIGURE) -B $(SANITIZED) -DSARDONYX_SANITIZE=address,undefined $(SANITIZER_FLAGS)
	cmake --build $(SANITIZED) -j $(JOBS) --target sardonyx_tests _core

build-threads: $(VENV)/base.installed
	$(CONFIGURE) -B $(THREADED) -DSARDONYX_SANITIZE=thread $(SANITIZER_FLAGS)
	cmake --build $(THREADED) -j $(JOBS) --target sardonyx_thread_tests

build-neon: build-tools
	@tools/install_packages.sh $(NEON_PACKAGES)
	cmake -S . -B $(BUILD)-neon -G Ninja --log-level=WARNING --no-warn-unused-cli --toolchain cmake/aarch64.cmake \
	  -DSARDONYX_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD)-neon -j $(JOBS) --target sardonyx_kernel_tests

# All that test-all would install as it goes. Once these two have run, several targets can be made at once.
system-packages:
	@tools/install_packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES) $(SLOW_PACKAGES) $(NEON_PACKAGES) $(LINT_PACKAGES)

python-packages: $(VENV)/test.installed $(SLOW_STAMPS) $(VENV)/lint.installed

build-tools:
	@tools/install_packages.sh $(BUILD_PACKAGES)

lint-tools: $(VENV)/lint.installed
	@tools/install_packages.sh $(LINT_PACKAGES)

# The package is used in place, since `pip install -e` would compile the engine a second time.
$(BIN)/sardonyx: | build-tools
	$(PYTHON) -m venv $(VENV)
	echo '$(CURDIR)/python' > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/sardonyx.pth"
	printf '#!/bin/sh\nexec "%s" -P -m sardonyx "$$@"\n' '$(BIN)/python' > $@
	chmod +x $@

# The bindings alone, whose names are compared with those of the mocks. TensorRT itself takes gigabytes.
$(VENV)/tensorrt.installed: PIP_FLAGS := --no-deps

# Other packages' tests run where ONNX Runtime is absent, so they have an environment of their own.
$(VENV)/packages.installed: requirements/packages.txt | $(BIN)/sardonyx
	$(PYTHON) -m venv --clear $(VENV)/packages
	$(VENV)/packages/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile -r $<
	touch $@

# A requirements file, and those that it includes.
requirements = requirements/$(1) $(foreach file,$(shell sed -n 's/^-r //p' requirements/$(1)),$(call requirements,$(file)))

$(VENV)/%.installed: $$(call requirements,$$*.txt) | $(BIN)/sardonyx
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile $(PIP_FLAGS) -r requirements/$*.txt
	touch $@
