# `make demo` and `make test` set up all that they need in .venv.

PYTHON = .venv/bin/python
INSTALLED = .venv/.installed
INSTALL = $(PYTHON) -m pip install --quiet
NATIVE_SOURCES = $(shell find custom_ops -type f)

# tensorflow-io loads on no later TensorFlow, so its tests have an environment of their own.
IO_ENV = build/tensorflow-io
IO_PACKAGES = tensorflow==2.17.1 tensorflow-io==0.37.1 hypothesis pytest

.PHONY: demo test test-io lint

# Converts IMAGES (class folders), or else images that it draws, and trains a small model on them.
demo: $(INSTALLED)
	$(PYTHON) examples/classify.py $(if $(IMAGES),--images="$(IMAGES)")

test: $(INSTALLED)
	$(PYTHON) -m pytest --numprocesses=$(shell nproc) --maxprocesses=8 --dist=worksteal

# Against the library that .venv's TensorFlow built.
test-io: $(INSTALLED) $(IO_ENV)/.installed
	PYTHONPATH="$(CURDIR)" $(IO_ENV)/bin/python -m pytest tests/test_remote.py

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	find custom_ops tests/native -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs .venv/bin/clang-format --dry-run -Werror

$(PYTHON):
	python3 -m venv .venv

$(INSTALLED): pyproject.toml setup.py $(NATIVE_SOURCES) | $(PYTHON)
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/bin/uv: | $(PYTHON)
	$(PYTHON) -m pip install --quiet uv

$(IO_ENV)/.installed: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --clear --python $(PYTHON) $(IO_ENV)
	.venv/bin/uv pip install --quiet --python $(IO_ENV) --requirements pyproject.toml $(IO_PACKAGES)
	touch $@

include tests/native/native.mk tests/native/cuda.mk
