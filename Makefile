PYTHON ?= python3
PORT ?= 9092
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
WARM_UP := -m qtf_stream.engine.warmup
# Between them, these use every library that the product does.
QUICK := tests/api tests/baselines tests/claims tests/cli tests/evaluation tests/pipeline/test_retention.py \
	tests/connectors/test_files.py tests/connectors/test_messy_files.py tests/connectors/test_recipes.py \
	tests/service/test_http.py tests/service/test_http_server.py tests/state/test_state.py \
	tests/test_compatibility.py tests/test_recorded.py
BENCHMARKS ?= accuracy methods baselines paper windows feeds places backtest crowds speed bulk incremental durability streams serving dashboard connectors cluster

.PHONY: demo broker kernels test test-long test-lowest test-newest chaos soak lint benchmark screenshot check-wheel

demo: .venv/runtime
	$(BIN)/qtf demo

broker: .venv/runtime
	exec $(BIN)/python -m tests.broker $(PORT)

kernels: .venv/dev
	$(BIN)/python $(WARM_UP)

# Many tests wait on a broker or another process, so even two cores keep three busy.
test: kernels
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-long: kernels
	$(BIN)/pytest --numprocesses 2 -m long

test-lowest: .venv/dev
	$(call quick-tests,lowest,$(PYTHON),lowest-direct)

test-newest: .venv/dev
	$(call quick-tests,newest,$(NEWEST_PYTHON),highest)

# The product's libraries are resolved on their own, and then held while the tests' are added.
define quick-tests
$(BIN)/uv venv --quiet --clear --python $(2) .venv/$(1)
$(BIN)/uv pip compile --quiet --python .venv/$(1) --resolution $(3) --extra cluster --extra connectors --no-annotate \
	pyproject.toml > .venv/$(1)/held.txt
$(BIN)/uv pip install --quiet --python .venv/$(1) --constraint .venv/$(1)/held.txt --editable '.[test]'
export NUMBA_CACHE_DIR=$(CURDIR)/.venv/$(1)/kernels; \
.venv/$(1)/bin/python $(WARM_UP) && .venv/$(1)/bin/pytest --numprocesses 3 --dist worksteal $(QUICK)
endef

# In a namespace of its own, it can mount a small disk without being root.
chaos: kernels
	unshare --map-root-user --mount $(BIN)/python -m tests.chaos --tmpfs $(CHAOS)

soak: kernels
	$(BIN)/python -m benchmarks.soak

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# One that misses a target fails the whole, but the rest still run.
benchmark: kernels .venv/quix
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed=1; done; exit $${missed:-0}

screenshot: kernels
	$(BIN)/python -m tests.screenshot

# An editable install can hide a packaging mistake, so this runs outside the checkout. Its job is
# small enough to need no compiling.
check-wheel: .venv/dev
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --outdir "$$away" >/dev/null; \
	$(PYTHON) -m venv "$$away/venv"; cd "$$away"; \
	venv/bin/pip install --quiet --no-compile ./*.whl; \
	export NUMBA_DISABLE_JIT=1 PYTHONWARNINGS=ignore::RuntimeWarning; \
	venv/bin/qtf simulate city --tasks 3 --windows 6 --out city; \
	venv/bin/qtf run city/claims.parquet --window 5min --state state --serve 0 --out results; \
	for package in qtf_stream connectors/qtf_connectors; do \
		diff -r -x __pycache__ "$(CURDIR)/$$package" venv/lib/*/site-packages/"$${package##*/}"; \
	done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# A benchmark's peer, kept apart as it needs an older confluent-kafka.
.venv/quix: | $(BIN)/pip
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check 'quixstreams~=3.28.1'

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/runtime
