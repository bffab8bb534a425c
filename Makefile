PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every installed module takes pip minutes, so Python compiles and keeps those that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-wheel test-real-envs docs lint benchmark gpu gpu-pack install

demo: install
	$(BIN)/python scripts/demo.py

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

test-wheel: install
	$(BIN)/python scripts/try_wheel.py

docs: install
	$(BIN)/mkdocs build --strict

# Not part of CI, since envpool's assets take 750 MB. The import makes a broken install fail, and not skip.
test-real-envs: install
	$(BIN)/pip install --quiet --no-compile envpool supersuit pettingzoo pygame-ce
	$(BIN)/python -c "import envpool, pettingzoo, supersuit"
	$(BIN)/pytest -q tests/test_real_envs.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install
	$(BIN)/python scripts/benchmark.py

# Uses the Python that is active, since `install` pins a torch that may have no CUDA.
gpu:
	$(PYTHON) scripts/gpu_report.py $(ARGS)

gpu-pack:
	$(PYTHON) scripts/gpu_pack.py $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 --editable ".[dev]"
	touch $@
