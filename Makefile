PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow install

demo: install
	$(BIN)/evallib demo --no-input

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	@echo "Installing evallib and its packages into .venv: about 2 GB, or 6 GB with CUDA."
	@echo "Later, the demo downloads a 6.2 GB model and the tests a 0.3 GB one, from huggingface.co."
	$(PYTHON) -m venv .venv
	@# On Linux, pip's usual torch brings CUDA. With no GPU, look for a build without it first.
	-@if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(BIN)/pip install --quiet 'torch==2.13.0+cpu' 2>/dev/null || { \
		$(BIN)/pip install --quiet uv && \
		$(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend cpu 'torch>=2.9,<2.14'; }; fi
	$(BIN)/pip install --quiet --editable '.[local,claude-code,hosts,cluster,dev]'
	touch $@
