PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test test-all lint bench

example: .venv/core
	FLOW_HOME=$(CURDIR)/.venv/store $(BIN)/flow run examples/checks.yaml

test: .venv/dev
	$(BIN)/pytest -n auto --dist loadgroup

test-all: .venv/dev
	$(BIN)/pytest -n auto --dist loadgroup --thorough

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[all,$*]'
	touch $@
