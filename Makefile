PYTHON ?= python3
BIN := .venv/bin

.PHONY: all quick lab test bench resnet pins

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

# Race the tuned kernels against their peers: `make bench ARGS="matmul --seed 1"`.
bench: .venv/peers
	$(BIN)/python -m benchmarks $(ARGS)

# Classify a photograph with a pretrained ResNet-18, which this downloads.
resnet: .venv/peers
	$(BIN)/labkit run beyond/resnet

# Move constraints.txt to the newest versions that pyproject.toml allows.
pins: .venv/ready
	$(BIN)/uv pip compile pyproject.toml --extra test --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable ".[test]"
	touch $@

.venv/peers: .venv/ready
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench,resnet]" "torch==2.13.0"
	touch $@
