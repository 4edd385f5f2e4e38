PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint bench

run: .venv/run.stamp
	$(BIN)/spendcap serve $(ARGS)

demo: .venv/run.stamp
	$(BIN)/spendcap demo $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks.claims $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/django-admin makemigrations --check --dry-run --settings tests.settings

.venv/%.stamp: requirements/%.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r $<
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
