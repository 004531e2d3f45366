# Each target first sets up a virtual environment in $(VENV), with the JAX that $(JAX) names.
PYTHON ?= python3
VENV ?= .venv
JAX ?= jax
BIN := $(VENV)/bin
export MPLBACKEND := Agg

.PHONY: demo test lint scripts manual benchmark

demo: $(VENV)/.core
	$(BIN)/python sweeps/demo.py

test: $(VENV)/.full
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/.full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every script at its quick size. A script fails if one of its claims is not confirmed.
scripts: $(VENV)/.full
	set -e; for script in $(filter-out sweeps/common.py,$(wildcard sweeps/*.py)); do \
		echo "== $$script"; $(BIN)/python $$script --quick; done

manual: $(VENV)/.full
	$(BIN)/pytest -q -n 2 tests/manual.py
	env -u MPLBACKEND PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute notebooks/*.ipynb

benchmark: $(VENV)/.full
	$(BIN)/python benchmarks/run.py

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(JAX)" --editable .
	touch $@

$(VENV)/.full: $(VENV)/.core
	$(BIN)/pip install --quiet "$(JAX)" --editable ".[test,lint]"
	touch $@
