# Paths are relative, so the checkout's own path may hold spaces.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
EMULATOR := .venv/bigquery-emulator
TESTS ?= tests
PYTEST := $(BIN)/python -m pytest --dist loadgroup --no-loadscope-reorder
PIP := -m pip install --disable-pip-version-check

.PHONY: demo quick test test-all lint soak bench lock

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
	$(BIN)/python $(PIP) --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(if $(OUT),--out "$(OUT)")

lock:
	"$(PYTHON)" -m venv --clear .venv/lock
	.venv/lock/bin/python $(PIP) --quiet -e '.[dev,bench]'
	{ head -n 2 constraints.txt; .venv/lock/bin/python -m pip freeze --exclude-editable; } > .venv/lock/new
	mv .venv/lock/new constraints.txt

# The emulator needs another sqlglot than Gapless does.
$(EMULATOR)/installed: tests/connectors/sinks/emulator-requirements.txt | $(INSTALLED)
	"$(PYTHON)" -m venv $(EMULATOR)
	$(EMULATOR)/bin/python $(PIP) --quiet -r $<
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Install it, or run: make PYTHON=/path/to/python" >&2; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(BIN)/python $(PIP) -c constraints.txt -e '.[dev]'
	touch $@
