# `make demo` and `make test` work on a fresh clone: both build what they need into .venv.

PYTHON ?= python3
BIN := .venv/bin
DEPENDENCIES := .venv/.installed
NATIVE := python/torch_webgpu/_native.abi3.so
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust/src -type f)

JOBS ?= 2
WORKERS = $(JOBS)
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist worksteal
CASES := --slice
SPEED := not slow
OPS := tests/ops --ignore tests/ops/opinfo
SIDE_BY_SIDE := -j$(JOBS) $(if $(filter output-sync,$(.FEATURES)),--output-sync)
NO_GPU_FILES = $(sort $(wildcard tests/shaders/test_*.py) $(shell grep -rl --include='test_*.py' no_gpu tests))

MESA := $(CURDIR)/.venv/mesa
ON_CURRENT_MESA := VK_DRIVER_FILES="$$(echo "$(MESA)"/share/vulkan/icd.d/*.json)"
HAS_ONLY_SOFTWARE = $(BIN)/python -c 'import torch_webgpu; found = torch_webgpu.adapters(); \
	raise SystemExit(not all(a["software"] for a in found) or "vulkan" not in str(found).lower())'
# A current Mesa compiles shaders several times as fast as Debian's, unless they use tensor cores.
ifeq ($(DRIVER),current)
QUICKLY := $(ON_CURRENT_MESA) TORCH_WEBGPU_LIMITS=$${TORCH_WEBGPU_LIMITS:-portable}
endif

export PATH := $(PATH):$(HOME)/.cargo/bin
# Mesa complains when this is unset.
export XDG_RUNTIME_DIR ?= $(CURDIR)/.venv
# Without bytecode, each process that a test starts would compile PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-search demo-generate test test-all lint test-no-gpu test-rust test-ops test-python \
	test-device test-browser test-libraries-slice test-baseline-slice test-shaders \
	test-firefox test-baseline test-libraries test-overruns test-opengl test-tensor-cores \
	test-platforms test-platforms-slice \
	fuzz-load fuzz-low_ir soak build driver check-install lock

demo: driver
	$(BIN)/python examples/sentence_similarity.py

demo-search demo-generate: demo-%: build
	$(BIN)/python examples/browser_$*.py

# Each step is one process, since a worker takes ten seconds to start. They start in this order.
test: driver
	rm -rf target/shaders
	driver=$(DRIVER); \
	if [ -z "$$driver$$VK_DRIVER_FILES" ] && $(HAS_ONLY_SOFTWARE) \
		&& scripts/ensure-mesa.sh "$(MESA)" && $(ON_CURRENT_MESA) $(HAS_ONLY_SOFTWARE); \
	then driver=current; fi; \
	echo "Testing on the $${driver:-system} driver."; \
	$(MAKE) $(SIDE_BY_SIDE) -o driver WORKERS=0 DRIVER=$$driver lint test-no-gpu test-shaders test-rust

# The same steps with every case, the slow ones too, and then the sweeps under other settings.
test-all:
	$(MAKE) test test-libraries test-baseline test-overruns test-tensor-cores CASES= SPEED="(slow or not slow)"

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file scripts/stubtest.ini torch_webgpu._native
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	PYO3_PYTHON="$(CURDIR)/$(BIN)/python" cargo clippy --locked --all-targets --features python -- -D warnings

# Mesa's software driver spends longer on optimizing a test's shaders than on running them.
test-%: export GALLIVM_PERF ?= nopt
# With a worker on each core, more threads would only spin.
test-%: export OMP_NUM_THREADS ?= 1
test-shaders: export _TORCH_WEBGPU_SHADER_DIR := $(CURDIR)/target/shaders

# No adapter has this name, so a test that opens one fails.
test-no-gpu: build
	TORCH_WEBGPU_ADAPTER="no adapter" $(PYTEST) $(CASES) -m "$(SPEED) and no_gpu" $(NO_GPU_FILES)

test-rust: driver
	cargo test --locked

test-ops: driver
	$(QUICKLY) $(PYTEST) $(CASES) -m "$(SPEED) and not no_gpu" tests/kernels tests/ops

test-python: driver
	$(QUICKLY) $(PYTEST) $(CASES) -m "$(SPEED) and not no_gpu" \
		--ignore tests/kernels --ignore tests/ops --ignore tests/compat --ignore tests/export

test-device: driver
	$(QUICKLY) $(PYTEST) $(CASES) -m "$(SPEED)" tests/device

test-browser: driver
	@scripts/ensure-chromium.sh
	$(QUICKLY) $(PYTEST) $(CASES) -m "$(SPEED) and not no_gpu" tests/compat tests/export --ignore tests/export/test_shaders.py

test-libraries-slice: driver
	$(QUICKLY) $(PYTEST) --dist loadfile tests/libraries -m slice

# This stays on the system's driver, which is what users have.
test-baseline-slice: driver
	TORCH_WEBGPU_LIMITS=baseline _TORCH_WEBGPU_DETECT_OVERRUNS=1 $(PYTEST) $(OPS) --per-file 1

# Chromium checks every shader that these steps compile. The longest come first.
test-shaders: test-python test-device test-ops test-browser test-libraries-slice test-baseline-slice
	$(BIN)/pytest tests/export/test_shaders.py

# Distributions' Firefox is too old for WebGPU on Linux.
test-firefox: driver
	test -d .venv/firefox || micromamba create -q -y -p "$(CURDIR)/.venv/firefox" -c conda-forge firefox geckodriver
	PATH="$(CURDIR)/.venv/firefox/bin:$$PATH" $(BIN)/pytest -m slow tests/export/test_pages.py -k firefox

test-libraries: driver
	$(PYTEST) --dist loadfile tests/libraries

test-overruns: driver
	_TORCH_WEBGPU_DETECT_OVERRUNS=1 $(PYTEST) $(OPS)

test-baseline: driver
	TORCH_WEBGPU_LIMITS=baseline $(PYTEST) $(OPS)

# Needs EGL and Mesa's OpenGL driver.
test-opengl: build
	TORCH_WEBGPU_ADAPTER=gl $(PYTEST) $(OPS)

soak: driver
	$(BIN)/python tests/soak.py calls 100000
	$(BIN)/python tests/soak.py models 600

# Needs cargo-fuzz. The golden files are the seeds.
FUZZ_SECONDS ?= 300
fuzz-load: SEED := tests/compat/v1/golden.safetensors tests/compat/v2/*.safetensors
fuzz-low_ir: SEED := tests/compat/v1/llama_layer.json tests/compat/v2/*.json
fuzz-load fuzz-low_ir: fuzz-%:
	mkdir -p fuzz/corpus/$*
	cp $(SEED) fuzz/corpus/$*
	RUSTC_BOOTSTRAP=1 cargo fuzz run --sanitizer none $* -- -max_total_time=$(FUZZ_SECONDS) -timeout=20

# Distributions' Mesa is too old for cooperative matrices.
test-tensor-cores: driver
	scripts/ensure-mesa.sh "$(MESA)"
	export $(ON_CURRENT_MESA) _TORCH_WEBGPU_TENSOR_CORES=1 \
		&& cargo test --locked --test suite -- tensor_cores fragment \
		&& _TORCH_WEBGPU_DETECT_OVERRUNS=1 $(PYTEST) $(CASES) tests/kernels

# The tests install their stand-ins, which takes Debian 12 and micromamba.
test-platforms: driver
	$(PYTEST) tests/platforms

# This skips a stand-in that cannot be installed, where the target above fails.
test-platforms-slice: driver
	_TORCH_WEBGPU_MAY_LACK_STAND_INS=1 $(BIN)/pytest -rs tests/platforms -m slice

build: $(NATIVE)

driver: build
	@scripts/ensure-driver.sh $(BIN)/python

check-install: driver
	scripts/check-install.sh

# Needs uv. Keeps the pins that still fit pyproject.toml.
lock:
	uv pip compile --quiet pyproject.toml --extra examples --extra dev --extra libraries --universal \
		--python-version 3.10 --no-annotate --custom-compile-command "make lock" -o requirements.txt

$(DEPENDENCIES): requirements.txt
	@PYTHON="$(PYTHON)" scripts/check-toolchain.sh
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.txt
	@touch $@

$(NATIVE): $(DEPENDENCIES) pyproject.toml $(RUST_SOURCES)
	@PYTHON=$(BIN)/python scripts/check-toolchain.sh
	env -u CONDA_PREFIX VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release --locked
	@touch $@
