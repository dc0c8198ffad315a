PYTHON ?= python3
VENV   ?= .venv
# The version that the tests are run with. For a small download, install PyTorch's CPU build into $(VENV) first.
TORCH  ?= torch==2.13.0

export PATH := $(abspath $(VENV))/bin:$(PATH)
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
OUR_C := $(shell find patches/overlay tests -name '*.cpp' -o -name '*.h')

.PHONY: demo test lint format build

demo: build
	examples/demo.sh demo

test: lint build
	.ci/system-packages
	$(VENV)/bin/python -m pytest --durations=10

lint: $(VENV)/test-ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(OUR_C)

format: $(VENV)/test-ready
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i $(OUR_C)

build: $(VENV)/ready
	$(VENV)/bin/fv build
	$(VENV)/bin/fv build --stock

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) '$(TORCH)'
	$(PIP) --editable .
	touch $@

# llama-cpp-python is given our library, so it need not compile its own.
$(VENV)/test-ready: $(VENV)/ready
	CMAKE_ARGS=-DLLAMA_BUILD=OFF $(PIP) --editable '.[test]'
	touch $@
