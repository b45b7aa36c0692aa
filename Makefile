PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
WORKERS := --numprocesses 2 --dist loadfile
PYTEST := $(BIN)/pytest $(WORKERS)
LOWEST := .venv/lowest

.PHONY: demo test test-slow test-lowest gpu lint install

demo: install
	$(BIN)/ruler-dist repair --demo --workers 2

test: install
	$(PYTEST) -m "not ray and not slow"
	@echo "The deselected tests run whole repairs, or start Ray or a store: make test-slow"

test-slow: install
	$(PYTEST) -m "ray or slow"

# In an environment of its own, with the lowest version of each dependency that is declared.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/kernels $(LOWEST)/bin/pytest $(WORKERS) -m "not ray" $(TESTS)

gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No GPU is found.")'
	$(BIN)/pytest -m "gpu or triton"
	$(BIN)/python -m benchmarks.speed --device cuda kernel raw_draws raw_rows original embedded search step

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

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([0-9.]*\).*/\1==\2/p' $< > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/pins.txt --editable '.[dev]'
	touch $@
