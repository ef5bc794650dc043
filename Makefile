PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Put before the commands that start Ray, for instance to run them in a network namespace.
SANDBOX ?=

.PHONY: install demo lint test test-all test-gpu test-cluster test-slurm soak

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(SANDBOX) $(BIN)/python -m orchestrator.sweep --study demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(SANDBOX) $(BIN)/python -m pytest -n 2 -m 'not slow'

test-all: lint
	$(SANDBOX) $(BIN)/python -m pytest -n 2

# Installs nothing, so that it runs offline: it uses the environment if there is one, or else PYTHON.
OUT ?= gpu-results
test-gpu:
	$(SANDBOX) $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_run --out "$(OUT)" $(FLAGS)

# Needs root, sshd, rsync and tmux. The test makes its own namespaces, so `ray down` reaches nothing else.
test-cluster: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster]'
	$(BIN)/python -m pytest -rPs tests/cluster/test_ray_up.py

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. It too makes its own namespaces.
test-slurm: install
	$(BIN)/python -m pytest -rs tests/cluster/test_slurm*.py

soak: install
	$(SANDBOX) $(BIN)/python -m benchmarks.soak
