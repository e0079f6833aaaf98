PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest bench docs

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/.ready
	mkdir -p build
	$(BIN)/edcli fit sample_data/donors.csv --gamma 0.32 --loss hinge -o build/donors.model.json
	$(BIN)/edcli evaluate build/donors.model.json sample_data/donors_held_out.csv
	$(BIN)/edcli predict build/donors.model.json sample_data/donors_new.csv --keep donor_id -o build/decisions.csv
	head -n 5 build/decisions.csv

test: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist worksteal

# The tests on the oldest releases that pyproject.toml allows. It needs uv.
test-oldest:
	uv venv --quiet --clear build/oldest
	uv pip install --quiet --python build/oldest --resolution lowest-direct --editable ".[cluster]"
	uv pip freeze --quiet --python build/oldest --exclude-editable > build/oldest.txt
	uv pip install --quiet --python build/oldest --constraint build/oldest.txt duckdb pandas "psycopg[binary]" pytest pytest-xdist xlwt
	build/oldest/bin/pytest -n 2 --dist worksteal

# DATA names a folder with the public data sets (docs/benchmarks.md). Without it, all data is simulated.
bench: .venv/.ready
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ONLY)

docs: .venv/.ready
	$(BIN)/python docs/make_reference.py > docs/cli.md
