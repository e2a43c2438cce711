PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: test lint schema

test: $(VENV)/installed
	$(BIN)/python -m pytest -n auto

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

schema: $(VENV)/installed
	cd jcaffe/formats && $(abspath $(BIN))/python -m grpc_tools.protoc -I . \
		--descriptor_set_out=schema.binpb --pyi_out=. schema.proto && mv schema_pb2.pyi schema.pyi

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
