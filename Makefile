PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# NAME=... on the command line only: some systems export NAME as the host's name.
NAME := lr_entropy

.PHONY: help install sweep ui test test-slow lint bench pretrained
.DEFAULT_GOAL := help

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Create .venv with the pinned dependencies, SUMO included

sweep: $(INSTALLED) ## Run or resume a sweep: make sweep NAME=lr_entropy ARGS="budget.trials=20"
	@$(BIN)/sweeps run sweep=$(NAME) $(ARGS)

ui: $(INSTALLED) ## Serve the MLflow UI, and print the address of the latest sweep
	@$(BIN)/sweeps ui $(ARGS)

test: $(INSTALLED) ## Run the tests
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(INSTALLED) ## Run the tests with clusters, faults, real networks and a browser
	$(BIN)/pytest -n 3 -m slow $(ARGS)

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCH := speed
bench: $(INSTALLED) ## Measure speed. For the other benchmarks: make bench BENCH=control (see docs/benchmarks.md)
	$(BIN)/python -m benchmarks.$(BENCH) $(ARGS)

pretrained: $(INSTALLED) ## Train the policy of model.init=pretrained again: about 20 minutes
	$(BIN)/python -m scripts.pretrain $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "Python 3.11 to 3.13 is needed. Name one: make PYTHON=python3.12 ..." >&2; exit 2; }
	@echo "Installing into .venv. The first time takes a few minutes."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --constraint constraints.txt --editable '.[dev]' >.venv/install.log 2>&1 || \
		{ tail -n 20 .venv/install.log >&2; echo "The whole log is .venv/install.log" >&2; exit 1; }
	@touch $@
