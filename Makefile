PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check gpu-tune

demo: .venv/installed
	$(BIN)/gfnet demo --out build/demo --overwrite

test: .venv/installed
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two install nothing, so that they run offline on a machine that already has torch.
READY = $(firstword $(wildcard $(BIN)/python) $(PYTHON))

gpu-check:
	$(READY) -m benchmarks.gpu_check $(OPTIONS)

gpu-tune:
	PYTHONPATH="kernels:$$PYTHONPATH" $(READY) -m benchmarks.kernels.tune $(OPTIONS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@
