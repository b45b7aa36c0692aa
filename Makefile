PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow gpu lint install

demo: install
	$(BIN)/ruler-dist repair --demo --workers 2

test: install
	$(PYTEST) -m "not ray and not slow"
	@echo "The deselected tests start Ray or a store, or train a library's model: make test-slow"

test-slow: install
	$(PYTEST) -m "ray or slow"

gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No GPU is found.")'
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.speed --device cuda original embedded search step

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "ruler-dist needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[dev]'
	touch $@
