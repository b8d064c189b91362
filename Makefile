PYTHON ?= python3
BIN := .venv/bin
PEER_PYTHON ?= python3.14
BENCHMARKS ?= core tables business_tables raw_columns explanations losses large_tables csv_io series business_series totals alerts \
	papers streaming_grid streaming_boosted rules analysis commands simulations

.PHONY: demo test lint bench docs

demo: .venv/.run
	$(BIN)/fuzzytx dependency sample_data/insurance.csv --target charges --format table
	$(BIN)/fuzzytx classify sample_data/diabetes.csv --target diabetes --format table

# The tests start the program many times, which is quicker from bytecode.
test: .venv/.dev
	$(BIN)/python -m compileall -q fuzzytx
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.dev
	$(BIN)/python docs/commands.py > docs/commands.md
	$(BIN)/python docs/examples.py

# The peers' bytecode was compiled on install, so that of fuzzytx is compiled too.
bench: .venv-bench/.ready .venv-bench-peers/.ready
	.venv-bench/bin/python -m compileall -q fuzzytx
	for name in $(BENCHMARKS); do .venv-bench/bin/python -m benchmarks.$$name || exit 1; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.run

.venv-bench/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable ".[bench]"
	touch $@

# The environment of benchmarks/peer_process.py, for the peers that do not install on Python 3.15 with pandas 3.
.venv-bench-peers/.ready: pyproject.toml
	$(PEER_PYTHON) -m venv .venv-bench-peers
	.venv-bench-peers/bin/python -m pip install --quiet --group bench-peers
	touch $@
