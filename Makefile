# Every target sets up what it needs in .venv.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
# Unlike --no-compile, the variable also reaches the environments in which pip builds wheels.
PIP := PIP_COMPILE=0 $(BIN)/python -m pip --quiet
INSTALL := $(PIP) install

# Packages are installed without bytecode, so each process would compile torch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test sanitize lint docs bench chart bench-selection gpu-count gpu-check clean

demo: .venv/built
	$(BIN)/senn-fast demo

test: .venv/built .venv/neighbours
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

# Some kernels' tests, on a copy of the package that is built with GCC's ASan and UBSan.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: .venv/built
	CPPFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" $(BIN)/python setup.py --quiet \
		build --force --build-lib=build/sanitized --build-temp=build/sanitized-objects
	cp -r tests benchmarks pyproject.toml build/sanitized
	cd build/sanitized && test -e senn_fast/_kernels/_native*.so && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --capture=sys tests/heads/test_layered.py \
		tests/ops/test_greedy.py tests/ops/test_many_labels.py tests/kernels/test_two_labels.py \
		tests/conformal/drift/test_drift.py tests/inputs/test_sparse.py -k "not numba" $(ARGS)

lint: .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/site
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

bench: .venv/built .venv/peers
	$(BIN)/pytest benchmarks --benchmark-columns=min,median,rounds \
		--adelie=$(abspath .venv/adelie/bin/python) $(ARGS)

chart:
	$(MAKE) bench ARGS="--chart=docs/speed.png $(ARGS)"

bench-selection: .venv/built
	$(BIN)/python -m benchmarks.selection_targets $(ARGS)

gpu-count: .venv/built
	$(BIN)/python -m tests.gpu.counts $(ARGS)

# In $(PYTHON)'s own environment, which has CUDA's torch. Nothing is downloaded or installed.
REPORT ?= gpu-report
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(REPORT) $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info senn_fast/_kernels/*.so
	find senn_fast -name __pycache__ -prune -exec rm -r {} +

.venv/created:
	$(PYTHON) -m venv .venv
	touch $@

.venv/torch: .venv/created
	$(INSTALL) "$(TORCH)"
	touch $@

.venv/built: .venv/torch pyproject.toml setup.py $(wildcard csrc/*.* csrc/*/*.*)
	$(INSTALL) --editable ".[dev]"
	touch $@

# The reference is read from the source, so the site needs neither torch nor a compiler.
.venv/site: .venv/created docs/site/requirements.txt
	$(INSTALL) --requirement docs/site/requirements.txt
	touch $@

# The tests need none of knockpy's speed, and optimising it takes minutes.
.venv/knockpy: .venv/created
	CFLAGS="-O0 -g0" $(PIP) wheel --no-cache-dir --no-deps --wheel-dir=.venv/wheels knockpy
	touch $@

# The libraries that senn_fast.integrations plugs into. TorchCP asks for torchvision, which it
# never imports. Its torchsort builds against the torch that is here, and for CUDA if it finds nvcc.
NO_NVCC = $(subst $(dir $(shell command -v nvcc || echo /none/)):,,$(subst :,/:,$(PATH):))
.venv/neighbours: .venv/knockpy | .venv/built
	$(INSTALL) .venv/wheels/knockpy*.whl mapie torch_geometric transformers \
		pytorch-concepts==1.0.0a7
	PATH="$(NO_NVCC)" CXXFLAGS="-O0 -g0" $(INSTALL) --no-build-isolation torchsort
	$(INSTALL) --no-deps torchcp
	touch $@

# Benchmarks get knockpy as its makers build it. adelie needs NumPy 1, and so its own environment.
.venv/peers: .venv/neighbours
	$(INSTALL) --force-reinstall --no-deps knockpy
	$(INSTALL) crepes hidimstat
	$(PYTHON) -m venv .venv/adelie
	.venv/adelie/bin/python -m pip install --quiet adelie "numpy<2"
	touch $@

# Numba's cache misses a change in a function that a kernel calls from another file.
demo test bench bench-selection: .venv/numba
.venv/numba: .venv/created $(wildcard senn_fast/_kernels/numba/*.py senn_fast/_kernels/*.py)
	rm -rf senn_fast/_kernels/numba/__pycache__
	touch $@
