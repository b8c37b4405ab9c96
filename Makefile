PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install

demo: install
	$(BIN)/evallib demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -n 2

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	@echo "Installing evallib and its packages into .venv: about 2 GB, or 6 GB with CUDA."
	@echo "Later, the demo downloads a 6.2 GB model and the tests a 0.3 GB one, from huggingface.co."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[local,claude-code,cluster,dev]'
	touch $@
