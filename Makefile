# Each target first makes the virtual environment that it needs.
#   make demo [PHOTO=cat.jpg]
#   make test [ARGS="-k pool"]
#   make lint
#   make docs
#   make bench [ARGS="--only conv --quick"]
#   make gpu

PYTHON ?= python3

# The demo's environment holds no framework, so it is ready in a minute.
LIGHT := .venv-demo
FULL := .venv

INSTALL := -m pip install --quiet

# Most of a framework's modules are never imported, so they get their bytecode on first use.
# Where an image forbids writing it, every process would compile them again.
INSTALL_LARGE := $(INSTALL) --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench gpu

demo: $(LIGHT)/.demo
	$(LIGHT)/bin/transom demo $(if $(PHOTO),"$(PHOTO)")

test: $(FULL)/.test
	$(FULL)/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: $(FULL)/.lint
	$(FULL)/bin/ruff check .
	$(FULL)/bin/ruff format --check .
	$(FULL)/bin/mypy src
	$(FULL)/bin/lint-imports

docs: $(FULL)/.docs
	$(FULL)/bin/mkdocs build --strict

# These two variables would hold NumPy's BLAS to an older CPU's code.
bench: $(FULL)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(FULL)/bin/python -m benchmarks $(ARGS)

# No virtual environment: a machine with a GPU has its own builds of the frameworks.
gpu:
	PYTHONPATH="src:$$PYTHONPATH" $(PYTHON) -m tests.gpu $(ARGS)

$(LIGHT)/.demo: pyproject.toml
	$(PYTHON) -m venv $(LIGHT)
	$(LIGHT)/bin/python $(INSTALL) --editable ".[images]"
	touch $@

# Dependency groups need pip 25.1.
$(FULL)/.package: pyproject.toml
	$(PYTHON) -m venv $(FULL)
	$(FULL)/bin/python $(INSTALL) "pip>=25.1" --editable .
	$(FULL)/bin/python $(INSTALL_LARGE) --editable ".[examples]"
	touch $@

# PyTorch goes in alone and first, so that no other package can choose another build of it.
$(FULL)/.torch: $(FULL)/.package
	$(FULL)/bin/python $(INSTALL_LARGE) torch==2.13.0
	touch $@

$(FULL)/.test $(FULL)/.bench: $(FULL)/.torch

$(FULL)/.lint $(FULL)/.docs $(FULL)/.test $(FULL)/.bench: $(FULL)/.%: $(FULL)/.package
	$(FULL)/bin/python $(INSTALL_LARGE) --group $*
	touch $@
