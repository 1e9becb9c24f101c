# `make demo` and `make test` set up all that they need in .venv.

PYTHON = .venv/bin/python
INSTALLED = .venv/.installed
INSTALL = $(PYTHON) -m pip install --quiet
PACKAGING = pyproject.toml setup.py
NATIVE_SOURCES = $(shell find custom_ops -type f)

# tensorflow-io loads on no later TensorFlow, so its tests have an environment of their own.
IO_ENV = build/tensorflow-io
IO_PACKAGES = tensorflow==2.17.1 tensorflow-io==0.37.1 hypothesis pytest

OLDEST_TENSORFLOW = 2.16.1
BAZEL ?= bazel

.PHONY: demo test test-io sdist wheel test-wheel test-wheel-oldest test-wheel-newest test-bazel lint

# Converts IMAGES (class folders), or else images that it draws, and trains a small model on them.
demo: $(INSTALLED)
	$(PYTHON) examples/classify.py $(if $(IMAGES),--images="$(IMAGES)")

test: $(INSTALLED)
	$(PYTHON) -m pytest --numprocesses=$(shell nproc) --maxprocesses=8 --dist=worksteal

# Against the library that .venv's TensorFlow built.
test-io: $(INSTALLED) $(IO_ENV)/.installed
	PYTHONPATH="$(CURDIR)" $(IO_ENV)/bin/python -m pytest tests/test_remote.py

sdist: dist/.sdist

wheel: dist/.wheel

test-wheel: test-wheel-oldest test-wheel-newest

test-wheel-oldest: dist/.wheel
	tests/wheel/check dist/*.whl tensorflow==$(OLDEST_TENSORFLOW)

test-wheel-newest: dist/.wheel
	tests/wheel/check dist/*.whl

# Then the golden datasets are read through Bazel's library, in a copy of the package.
test-bazel: $(INSTALLED)
	$(BAZEL) test $(addprefix --copt=,-Werror $(RUNNABLE)) --noshow_progress //...
	rm -rf build/with-bazel && mkdir build/with-bazel
	tar c --exclude=__pycache__ liquid_tf tests | tar x -C build/with-bazel
	cp -f build/bazel-bin/_ops.so build/with-bazel/liquid_tf
	cd build/with-bazel && "$(CURDIR)/$(PYTHON)" -m pytest --quiet -c /dev/null --rootdir=. \
		tests/test_golden.py

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	find custom_ops tests -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs .venv/bin/clang-format --dry-run -Werror

$(PYTHON):
	python3 -m venv .venv

$(INSTALLED): $(PACKAGING) $(NATIVE_SOURCES) | $(PYTHON)
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/bin/uv: | $(PYTHON)
	$(PYTHON) -m pip install --quiet uv

dist/.sdist: $(PACKAGING) $(NATIVE_SOURCES) $(shell find liquid_tf -name '*.py') | .venv/bin/uv
	.venv/bin/uv build --quiet --python $(PYTHON) --sdist --clear
	touch $@

dist/.wheel: dist/.sdist
	.venv/bin/uv build --quiet --python $(PYTHON) --wheel dist/*.tar.gz --out-dir dist
	touch $@

$(IO_ENV)/.installed: $(PACKAGING) | .venv/bin/uv
	.venv/bin/uv venv --quiet --clear --python $(PYTHON) $(IO_ENV)
	.venv/bin/uv pip install --quiet --python $(IO_ENV) --requirements pyproject.toml $(IO_PACKAGES)
	touch $@

include tests/native/native.mk tests/native/cuda.mk tests/native/threads.mk tests/fuzz/fuzz.mk
include benchmarks/peers.mk
