PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The tests start hundreds of interpreters, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# Each real stack is a script in tests/real/stacks that installs it, and a folder of tests of the same name.
# The slowest come first, for the sake of `make -j`.
SLOWEST := isaaclab robots mjlab render manual nsys package core slurm
STACKS := $(SLOWEST) $(filter-out common $(SLOWEST),$(basename $(notdir $(wildcard tests/real/stacks/*.sh))))
# Tests marked `full` are the slow rest. Every test of abuse and asan is one.
QUICK := $(addprefix test-real-,$(filter-out abuse asan,$(STACKS)))
FULL := $(addprefix test-full-,$(sort $(notdir $(patsubst %/,%,$(dir $(shell grep -l mark.full tests/real/*/*.py))))))

.PHONY: demo test test-real test-full lint $(QUICK) $(FULL)

demo: $(VENV)/.installed
	$(BIN)/stepgauge demo

test: $(VENV)/.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

test-real: $(QUICK)

test-full: $(FULL)

$(filter-out %-isaaclab %-robots,$(QUICK) $(FULL)): $(VENV)/.installed

$(QUICK): test-real-%:
	bash tests/real/stacks/$*.sh -m pytest -q --disable-warnings --tb short --durations 5 -m 'not full' tests/real/$*

$(FULL): test-full-%:
	bash tests/real/stacks/$*.sh -m pytest -q --disable-warnings --tb short --durations 5 -m full tests/real/$*

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt setup.py src/stepgauge/runs/_scan.c
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
