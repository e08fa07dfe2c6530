# Every target sets up what it needs in .venv.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint bench gpu-check clean

demo: .venv/built
	$(BIN)/senn-fast demo

test: .venv/built
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/peers
	$(BIN)/pytest benchmarks --benchmark-columns=min,median,rounds \
		--adelie=$(abspath .venv/adelie/bin/python) $(ARGS)

# In $(PYTHON)'s own environment, which has CUDA's torch. Nothing is downloaded.
REPORT ?= gpu-report.txt
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-build-isolation --no-deps --editable .
	$(PYTHON) -m benchmarks.gpu_check $(REPORT)

clean:
	rm -rf .venv build dist *.egg-info senn_fast/_backends/*.so
	find senn_fast -name __pycache__ -prune -exec rm -r {} +

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	touch $@

.venv/built: .venv/created pyproject.toml setup.py $(wildcard csrc/*.* csrc/*/*.*)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# adelie needs NumPy 1, and so an environment of its own.
.venv/peers: .venv/built
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(PYTHON) -m venv .venv/adelie
	.venv/adelie/bin/python -m pip install --quiet adelie "numpy<2"
	touch $@

# Numba's cache misses a change in a function that a kernel calls from another file.
demo test bench: .venv/numba
.venv/numba: .venv/created $(wildcard senn_fast/_backends/numba/*.py) senn_fast/_backends/problem.py
	rm -rf senn_fast/_backends/numba/__pycache__
	touch $@
