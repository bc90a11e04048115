# Paths are relative, so the checkout's own path may hold spaces.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
EMULATOR := .venv/bigquery-emulator
TESTS ?= tests
PYTEST := $(BIN)/python -m pytest --dist loadgroup --no-loadscope-reorder

.PHONY: demo quick test test-all lint soak bench

demo: $(INSTALLED)
	$(BIN)/gapless demo

quick: $(INSTALLED)
	$(PYTEST) -n 2 -m "not server and not extended" $(TESTS)

# Three processes, since many tests mostly wait for Kafka's timers.
test: lint $(EMULATOR)/installed
	$(PYTEST) -n 3 -m "not extended" $(TESTS)

test-all: lint $(EMULATOR)/installed
	$(PYTEST) -n 3 $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak

bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[bench]'
	$(BIN)/python -m benchmarks $(if $(OUT),--out "$(OUT)")

# The emulator needs another sqlglot than Gapless does.
$(EMULATOR)/installed: tests/connectors/sinks/emulator-requirements.txt | $(INSTALLED)
	"$(PYTHON)" -m venv $(EMULATOR)
	$(EMULATOR)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(INSTALLED): pyproject.toml
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Install it, or run: make PYTHON=/path/to/python" >&2; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check -e '.[dev]'
	touch $@
