PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-cuda lint

demo: $(VENV)/.engine
	$(BIN)/epcdiff demo -o demo

test: lint
	$(BIN)/pytest

test-slow: $(VENV)/.tests
	$(INSTALL) --editable ".[rtk]"
	$(BIN)/pytest -m slow

test-cuda: $(VENV)/.tests
	$(BIN)/pytest -m cuda

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.engine: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.tests: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[test]"
	touch $@
