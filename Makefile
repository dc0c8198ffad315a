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

.PHONY: demo test quick platforms lint format build wheel

demo: build
	examples/demo.sh demo

# `make platforms` tests the chat page.
test quick: export FV_CHAT_PAGE ?= off

# The packages come first, since the builds share their objects through ccache.
test:
	.ci/system-packages
	$(MAKE) lint build
	$(PYTEST) --durations=10

quick: lint
	$(VENV)/bin/fv build
	$(PYTEST) --quiet -m 'not slow and not platforms'

# The wheels, the chat page, Clang, Arm, MinGW and ThreadSanitizer. Their builds would not fit in the usual run.
platforms: wheel $(VENV)/test-ready
	.ci/system-packages platforms
	$(VENV)/bin/python -m pytest -m platforms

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

# It has an environment of its own, which needs no torch.
wheel:
	$(PYTHON) -m venv build/tools
	build/tools/bin/python -m pip install --quiet --disable-pip-version-check build auditwheel patchelf
	rm -rf build/wheel dist/frozen_vocab*.whl
	build/tools/bin/python -m build --wheel wheels/core --outdir build/wheel
	PATH="$(abspath build/tools/bin):$$PATH" auditwheel repair build/wheel/*.whl --wheel-dir dist
	build/tools/bin/python -m build --wheel wheels/full --outdir dist

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) '$(TORCH)'
	$(PIP) --editable .
	touch $@

# llama-cpp-python is given our library, so it need not compile its own.
$(VENV)/test-ready: $(VENV)/ready
	CMAKE_ARGS=-DLLAMA_BUILD=OFF $(PIP) --editable '.[test]'
	touch $@
