# Every target sets up what it needs in .venv. Only Python 3.11 or newer is required.

PYTHON ?= python3
WORKERS ?= 3

VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --python $(BIN)/python

# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint format bench chaos
.DELETE_ON_ERROR:

help:
	@echo "make demo     watch scripted agents talk through the pipeline"
	@echo "make test     run the tests (ARGS='-k name' picks some)"
	@echo "make lint     check style, types and import rules"
	@echo "make format   format the code"
	@echo "make bench    run the benchmarks"
	@echo "make chaos    check the promises under load and faults"

demo: $(VENV)/.package
	$(BIN)/turnlog demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.dev
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

# The files below are empty stamps, made once their step has succeeded.

$(VENV)/.uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "turnlog needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) -V 2>&1)."; \
		echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	@touch $@

$(VENV)/.package: pyproject.toml $(VENV)/.uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.package
	$(INSTALL) --editable '.[adk,postgres]' --group dev
	@touch $@
