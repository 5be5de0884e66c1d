PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin
BENCHMARKS ?= accuracy methods baselines paper windows feeds places crowds speed incremental service serving cluster

.PHONY: demo broker kernels test lint benchmark screenshot check-wheel

demo: .venv/runtime
	$(BIN)/qtf demo

broker: .venv/runtime
	exec $(BIN)/python -m tests.broker $(PORT)

kernels: .venv/dev
	$(BIN)/python -c "from qtf_stream.engine.warmup import warm_up; warm_up()"

# Many tests wait on a broker or another process, so even two cores keep three busy.
test: kernels
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# One that misses a target fails the whole, but the rest still run.
benchmark: kernels
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed=1; done; exit $${missed:-0}

screenshot: kernels
	$(BIN)/python -m tests.screenshot

# An editable install can hide a packaging mistake, so this runs outside the checkout.
check-wheel: .venv/dev
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --outdir "$$away" >/dev/null; \
	$(PYTHON) -m venv "$$away/venv"; cd "$$away"; \
	venv/bin/pip install --quiet ./*.whl; venv/bin/qtf demo; \
	diff -r "$(CURDIR)/qtf_stream/service/dashboard" venv/lib/*/site-packages/qtf_stream/service/dashboard

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/runtime
