PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# A folder with flickr8k/ and tuning/, for the benchmarks. See docs/benchmarks.md.
DATA ?= $(or $(CAPTUNE_TEST_DATA),../shared/data)

.PHONY: demo test test-slow test-cluster lint bench

demo: .venv/installed
	$(BIN)/python sweeps/demo.py

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py --data $(DATA)/flickr8k
	$(BIN)/python benchmarks/search.py --data $(DATA)/tuning

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
