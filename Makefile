PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The tests start hundreds of interpreters, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# Each real stack is a script in tests/real/stacks that installs it, and a folder of tests of the same name.
# The slowest come first, for the sake of `make -j`.
SLOWEST := isaaclab mjlab render manual figures abuse nsys package core slurm
STACKS := $(SLOWEST) $(filter-out common $(SLOWEST),$(basename $(notdir $(wildcard tests/real/stacks/*.sh))))

.PHONY: demo test test-real lint $(STACKS:%=test-real-%)

demo: $(VENV)/.installed
	$(BIN)/stepgauge demo

test: $(VENV)/.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

test-real: $(STACKS:%=test-real-%)

$(filter-out test-real-isaaclab,$(STACKS:%=test-real-%)): $(VENV)/.installed

$(STACKS:%=test-real-%): test-real-%:
	bash tests/real/stacks/$*.sh -m pytest -q --disable-warnings --durations 3 tests/real/$*

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt setup.py src/stepgauge/runs/_scan.c
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
