PYTHON ?= python3
VENV   ?= .venv
# The version that the tests are run with. For a small download, install PyTorch's CPU build into $(VENV) first.
TORCH  ?= torch==2.13.0

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Packages are installed uncompiled, so each test process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile
OUR_C := $(shell find patches/overlay tests -name '*.cpp' -o -name '*.h')
PYTEST := $(VENV)/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test quick lint format build

demo: build
	examples/demo.sh demo

# The packages come first, since the builds share their objects through ccache.
test:
	.ci/system-packages
	$(MAKE) lint build
	$(PYTEST) --durations=10

quick: lint
	$(VENV)/bin/fv build
	$(PYTEST) --quiet -m 'not slow'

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
