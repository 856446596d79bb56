PYTHON ?= python3
BIN := .venv/bin

# Few of the installed modules are ever imported, so bytecode is cached on first use, not by pip.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test

demo: .venv/has-generate
	$(BIN)/dlmark demo

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist worksteal

.venv/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	touch $@
