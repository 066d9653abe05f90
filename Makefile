PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

DATA ?= ../shared/data
STARTER_RUN := runs/starter
STARTER_MINUTES ?= 20

.PHONY: demo test test-slow test-cuda lint starter

demo: $(VENV)/.engine
	$(BIN)/epcdiff demo -o demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile

test-slow: $(VENV)/.tests
	$(INSTALL) --editable ".[rtk]"
	$(BIN)/pytest -m slow

test-cuda: $(VENV)/.tests
	$(BIN)/pytest -m cuda

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

starter: $(VENV)/.tests
	mkdir -p $(STARTER_RUN)
	for name in thorax-jpeg2000 gantry-tilt; do tar -xf $(DATA)/dicom/$$name.tar.xz -C $(STARTER_RUN); done
	$(BIN)/python -m epcdiff.training.starter --minutes $(STARTER_MINUTES) $(STARTER_RUN) \
		$(sort $(wildcard $(DATA)/training-ct/openkbp/*)) \
		$(addprefix $(DATA)/training-ct/,pelvis.nii.gz head-phantom.nii.gz) \
		$(addprefix $(STARTER_RUN)/,thorax-jpeg2000 gantry-tilt)
	$(BIN)/python benchmarks/accuracy.py $(DATA) --model $(STARTER_RUN)/model.safetensors --publish

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.engine: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.tests: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[test]"
	touch $@

include slicer.mk
