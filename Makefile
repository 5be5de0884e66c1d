PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin

.PHONY: demo broker test lint benchmark check-wheel

demo: .venv/runtime
	$(BIN)/qtf demo

broker: .venv/runtime
	exec $(BIN)/python -m tests.broker $(PORT)

test: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/runtime
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/incremental.py
	$(BIN)/python -m benchmarks.service

# An editable install can hide a packaging mistake, so this runs outside the checkout.
check-wheel: .venv/dev
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --outdir "$$away" >/dev/null; \
	$(PYTHON) -m venv "$$away/venv"; cd "$$away"; \
	venv/bin/pip install --quiet ./*.whl; venv/bin/qtf demo

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/runtime
