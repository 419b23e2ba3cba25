PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-slow lint docs docs-outputs

demo: .venv/.package
	$(BIN)/python examples/florida_overseas.py output

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m "not slow"

test-slow: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m slow

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/ty check --python .venv sm_ei
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/sphinx-build -q -W -b html docs docs/_build

# Rewrites the manual's output blocks and images. It needs soffice and pdftoppm.
docs-outputs: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python docs/update_outputs.py

.venv/.package: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.%: .venv/.package
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
