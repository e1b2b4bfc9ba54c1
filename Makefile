# Needs only Python 3.11+ and make. Each target installs what it needs into $(VENV) on first use.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# A file in here stands for a finished set-up step.
READY := $(VENV)/.ready
GROUPS := lint test libraries models bench packaging containers slow

.PHONY: help demo bytecode test lint test-gpu test-libraries test-node test-models test-install test-containers test-slow bench clean
.NOTPARALLEL:

help:
	@echo "make demo             run a small job on the embedded server, beside NumPy"
	@echo "make test             run the tests; needs no GPU"
	@echo "make lint             run ruff and mypy"
	@echo "make test-gpu         run the doctor and the tests on cuda:0"
	@echo "make test-libraries   run scikit-learn, SciPy, xarray, einops and Dask on remote arrays"
	@echo "make test-node        run the Node.js example against a server; needs node and npm"
	@echo "make test-models      compare the examples and ops with torch; downloads torch and the models"
	@echo "make test-install     install the wheel and the git URL in clean environments"
	@echo "make test-containers  build and run the images with buildah"
	@echo "make test-slow        cut, kill, fuzz and soak real servers, for about 20 minutes; needs 16 GiB"
	@echo "make bench            run the benchmarks; downloads torch and the models"
	@echo "make clean            remove $(VENV)"
	@echo 'ARGS="..." goes to pytest or to the benchmarks; PYTHON=... chooses the Python for a new $(VENV).'

demo: $(READY)/server
	@$(BIN)/python examples/demo.py

# Where PYTHONDONTWRITEBYTECODE is set, each of the many processes would compile the source again.
bytecode: $(READY)/server
	@$(BIN)/python -m compileall -q client schemas server

test: $(READY)/test bytecode
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(READY)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-gpu: $(READY)/cuda13 $(READY)/test
	$(BIN)/python -m pytest checks/test_cublas.py
	$(BIN)/tensorwire doctor --device cuda:0
	$(BIN)/python -m pytest --gpu $(ARGS)

test-libraries: $(READY)/libraries bytecode
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile \
	    $(patsubst %,checks/test_%.py,libraries dask training special_precision) $(ARGS)

test-node: $(READY)/test
	$(BIN)/python -m pytest checks/test_node.py $(ARGS)

test-models: $(READY)/models
	$(BIN)/python -m pytest checks/test_gpt2.py checks/test_encoders.py checks/test_interop.py $(ARGS)

test-install: $(READY)/packaging
	$(BIN)/python -m pytest checks/test_install.py $(ARGS)

test-containers: $(READY)/containers
	$(BIN)/python -m pytest checks/test_containers.py $(ARGS)

test-slow: $(READY)/slow
	$(BIN)/python -m pytest $(patsubst %,checks/test_%.py,faults durability nginx openapi browser soak) $(ARGS)

# Either variable would override OpenBLAS's own choice of kernels, and so skew the comparison.
bench: $(READY)/bench bytecode
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

clean:
	@test ! -e $(VENV) || test -f $(VENV)/pyvenv.cfg || { echo "$(VENV) is not a virtual environment" >&2; exit 1; }
	rm -rf $(VENV)

$(READY)/venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "tensorwire needs Python 3.11 or newer, but $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep ^Python || echo missing)." >&2; \
	    echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@mkdir -p $(READY) && touch $@

# pip reads dependency groups from version 25.1.
$(READY)/server: $(READY)/venv pyproject.toml constraints.txt
	$(INSTALL) pip
	$(INSTALL) --editable ".[server]"
	@touch $@

$(READY)/cuda13: $(READY)/server
	$(INSTALL) --editable ".[cuda13]"
	@touch $@

$(GROUPS:%=$(READY)/%): $(READY)/%: $(READY)/server
	$(INSTALL) --group $*
	@touch $@
