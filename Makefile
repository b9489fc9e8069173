PYTHON ?= python3
BIN := .venv/bin

.PHONY: all quick lab test pins

all: .venv/ready
	$(BIN)/labkit all

quick: .venv/ready
	$(BIN)/labkit all --quick

lab: .venv/ready
	$(BIN)/jupyter lab

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# Move constraints.txt to the newest versions that pyproject.toml allows.
pins: .venv/ready
	$(BIN)/uv pip compile pyproject.toml --extra test --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable ".[test]"
	touch $@
