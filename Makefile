# Each target first makes the virtual environment that it needs.
#   make demo [PHOTO=cat.jpg]
#   make test [ARGS="-k pool"]
#   make test-core [ARGS=...]    the tests that need no framework
#   make test-arm                the kernels under emulation; needs Debian with qemu-user
#   make lint
#   make docs
#   make bench [ARGS="--only conv --quick"]
#   make gpu

PYTHON ?= python3

# The demo's environment holds no framework, so it is ready in a minute.
LIGHT := .venv-demo
CORE := .venv-core
ARM := .venv-arm
FULL := .venv

# The frameworks of the tests have no wheels for Python 3.15, or for Intel Macs.
LACKS_FRAMEWORKS := $(shell $(PYTHON) -c "import platform, sys; \
	print('yes' * (sys.version_info >= (3, 15) or platform.mac_ver()[2] == 'x86_64'))")

# Where the newest release has no wheel, as Numba's has none for Intel Macs, take an older one.
INSTALL := -m pip install --quiet --prefer-binary

# Most of a framework's modules are never imported, so they get their bytecode on first use.
# Where an image forbids writing it, every process would compile them again.
INSTALL_LARGE := $(INSTALL) --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-core test-arm lint docs bench gpu

demo: $(LIGHT)/.demo
	$(LIGHT)/bin/transom demo $(if $(PHOTO),"$(PHOTO)")

ifeq ($(LACKS_FRAMEWORKS),yes)
test: test-core
else
test: $(FULL)/.test
	$(FULL)/bin/python -m pytest -n 2 --dist loadfile $(ARGS)
endif

test-core: $(CORE)/.core
	$(CORE)/bin/python -m pytest -p tests.skip_missing -n 2 --dist loadfile $(ARGS)

# After the warm-up, even the kernels that the fuzzer happens not to draw have been compiled.
test-arm: export PYTHONPATH := src
test-arm: $(ARM)/.arm
	$(ARM)/bin/python -m transom warmup
	$(ARM)/bin/python -m tests.kernels.fuzz --count 500
	$(ARM)/bin/python -m pytest tests/kernels/test_entry_point.py tests/kernels/test_runtime.py \
		-k "entry_point or concurrent or helpers or forked"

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

$(ARM)/.arm: pyproject.toml .ci/make-arm-python
	$(PYTHON) -m venv $(ARM)/host
	$(ARM)/host/bin/python $(INSTALL) "pip>=25.1"
	PYTHON=$(ARM)/host/bin/python .ci/make-arm-python $(ARM) . --group core
	touch $@

# Dependency groups need pip 25.1.
$(CORE)/.core: pyproject.toml
	$(PYTHON) -m venv $(CORE)
	$(CORE)/bin/python $(INSTALL) "pip>=25.1" --editable .
	$(CORE)/bin/python $(INSTALL) --group core
	touch $@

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
	$(if $(filter test,$*),$(FULL)/bin/python $(INSTALL_LARGE) --no-deps --group no-deps)
	touch $@
