# `make demo` and `make test` need only Python 3.11 or later. They install into .venv on first use.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-bare lint

install: .venv/installed

.venv/bare: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed: .venv/bare
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@

demo: .venv/bare
	$(BIN)/dubio demo

# The tests' networks are too small to gain from threads, so the cores go to processes.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The default path, from a wheel without any extra, away from the checkout.
test-bare:
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && cd "$$scratch" && \
	$(PYTHON) -m venv venv && venv/bin/python -m pip install --quiet --no-compile "$(CURDIR)" && \
	DUBIO_CACHE=cache HF_HUB_OFFLINE=1 venv/bin/python "$(CURDIR)/tests/bare_install.py"

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
