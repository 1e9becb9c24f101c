# `make demo` and `make test` set up all that they need in .venv.

PYTHON = .venv/bin/python
INSTALLED = .venv/.installed
NATIVE_SOURCES = $(shell find custom_ops -type f)

.PHONY: demo test lint

# Converts IMAGES (class folders), or else images that it draws, and trains a small model on them.
demo: $(INSTALLED)
	$(PYTHON) examples/classify.py $(if $(IMAGES),--images="$(IMAGES)")

test: $(INSTALLED)
	$(PYTHON) -m pytest

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	find custom_ops tests/native -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs .venv/bin/clang-format --dry-run -Werror

$(PYTHON):
	python3 -m venv .venv

$(INSTALLED): pyproject.toml setup.py $(NATIVE_SOURCES) | $(PYTHON)
	$(PYTHON) -m pip install --quiet --editable '.[dev]'
	touch $@

include tests/native/native.mk tests/native/cuda.mk
