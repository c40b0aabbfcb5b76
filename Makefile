PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint .ci/constraints.txt

# The usual torch is built for CUDA 13, which needs driver 580 and compute capability 7.5. Older machines get a build
# for CUDA 12.6, or for 12.9 on a Blackwell card. To choose for yourself: make demo TORCH_BUILD=cpu
TORCH_BUILD ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	awk -F, '/^[0-9]/ && ($$1 + 0 < 580 || $$2 + 0 < 7.5) { print ($$2 + 0 < 10 ? "cu126" : "cu129"); exit }')

.PHONY: demo test lint docs gpu-check gpu-tune

demo: .venv/installed
	$(BIN)/gfnet demo --out build/demo --overwrite

test: .venv/installed
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the tables of settings from their defaults and descriptions.
docs: .venv/installed
	$(BIN)/python -m gfnet.config.page docs/configuration.md

# These two install nothing, so that they run offline on a machine that already has torch.
READY = $(firstword $(wildcard $(BIN)/python) $(PYTHON))

gpu-check:
	$(READY) -m benchmarks.gpu_check $(OPTIONS)

gpu-tune:
	PYTHONPATH="kernels:$$PYTHONPATH" $(READY) -m benchmarks.kernels.tune $(OPTIONS)

.venv/installed: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch $(addprefix --index-url https://download.pytorch.org/whl/,$(TORCH_BUILD))
	$(INSTALL) --editable '.[dev]'
	touch $@
