PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n auto --dist worksteal
# More requirements for pip, such as PINS=jax==0.10.0. They apply when an environment is installed, so give a new VENV.
PINS ?=
FASHION ?= /usr/share/datasets/fashion-mnist

.PHONY: quick test lint docs site wheel demo notebooks fashion benchmark gpu h100 layers schema

# Under PYTHONDONTWRITEBYTECODE, each command that a test starts would otherwise compile jcaffe anew.
test: $(VENV)/installed
	$(BIN)/python -m compileall -q jcaffe
	$(PYTEST) --ignore tests/docs $(ARGS)

QUICK = tests/formats tests/graph tests/data tests/test_netspec.py tests/layers/test_own_layers.py \
	tests/compiler/test_passes.py tests/compiler/test_fusion.py \
	tests/runtime/test_net.py tests/runtime/test_model.py tests/runtime/test_run.py \
	tests/test_conformance.py::test_a_models_own_kernels_give_caffes_values

quick: $(VENV)/installed
	$(PYTEST) -q $(QUICK)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: site
	$(PYTEST) tests/docs $(ARGS)

site: $(VENV)/docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

wheel: $(VENV)/installed
	$(BIN)/python -m checks.wheel

demo: $(VENV)/usable
	$(BIN)/jcaffe demo

notebooks: $(VENV)/installed
	$(BIN)/python notebooks/execute.py $(ARGS)

fashion: $(VENV)/installed build/lenet/train_lmdb build/lenet/test_lmdb
	$(BIN)/jcaffe train -solver configs/lenet/solver.prototxt -snapshot auto

build/lenet/train_lmdb: PART = train
build/lenet/test_lmdb: PART = t10k
build/lenet/%_lmdb: | $(VENV)/installed
	@test -d "$(FASHION)" || { echo "$(FASHION) is missing. Install dataset-fashion-mnist, or set FASHION."; exit 1; }
	mkdir -p $(@D)
	$(BIN)/jcaffe convert_mnist_data "$(FASHION)/$(PART)-images-idx3-ubyte.gz" "$(FASHION)/$(PART)-labels-idx1-ubyte.gz" $@

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks $(ARGS)

gpu: $(VENV)/$(if $(findstring --rehearse,$(ARGS)),installed,gpu)
	$(BIN)/python -m checks.gpu $(ARGS)

h100: ARGS = --bounds
h100: build/h100/installed
	JAX_PLATFORMS=cpu build/h100/bin/python -m checks.h100 $(ARGS)

layers: $(VENV)/installed
	$(BIN)/python -m jcaffe.view.catalogue docs/layers.md

schema: $(VENV)/installed
	cd jcaffe/formats && $(abspath $(BIN))/python -m grpc_tools.protoc -I . \
		--descriptor_set_out=schema.binpb --pyi_out=. schema.proto && mv schema_pb2.pyi schema.pyi

# By default an editable install would lose to the clone's own folder, for a script that lies beside it.
INSTALL = $(BIN)/python -m pip install $(PINS) --config-settings editable_mode=compat --editable

$(VENV)/usable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[all]'
	touch $@

$(VENV)/installed: $(VENV)/usable
	$(INSTALL) '.[dev]' --quiet
	touch $@

$(VENV)/docs: $(VENV)/installed
	$(INSTALL) '.[docs]' --quiet
	touch $@

# XLA's CUDA compiler takes 4 GB, and its plugin would load in every test's process, so it has an environment of its own.
build/h100/installed: BIN = build/h100/bin
build/h100/installed: pyproject.toml
	$(PYTHON) -m venv build/h100
	$(INSTALL) '.[h100]' --quiet --no-compile
	touch $@

$(VENV)/gpu: $(VENV)/installed
	@command -v nvidia-smi > /dev/null || { echo "There is no NVIDIA driver here. ARGS=--rehearse runs on the CPU."; exit 2; }
	$(INSTALL) '.[cuda]' --quiet
	$(INSTALL) '.[cuda,gpu-peers]' --quiet || echo "The peers cannot be installed, and are left out."
	touch $@
