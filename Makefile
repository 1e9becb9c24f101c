# `make demo` and `make test` set up all that they need in .venv.

SHELL = bash
PYTHON = .venv/bin/python
UV = .venv/bin/uv
PACKAGING = pyproject.toml setup.py
NATIVE_SOURCES = $(shell find custom_ops -type f)
DEPENDENCIES = .venv/.dependencies
TOOLS = .venv/.tools
INSTALLED = .venv/.installed
LIBRARIES = build/.libraries

# tensorflow-io loads on no later TensorFlow, so its tests have an environment of their own.
IO_ENV = build/tensorflow-io
IO_PACKAGES = tensorflow==2.17.1 tensorflow-io==0.37.1 hypothesis pytest

OLDEST_TENSORFLOW = 2.16.1
BAZEL ?= bazel
PYTEST = $(PYTHON) -m pytest --numprocesses=$(shell nproc) --maxprocesses=8 --dist=worksteal

.PHONY: demo test test-cpu test-gpu test-native test-sanitized test-release test-io test-wheel test-bazel sdist wheel lint

# Converts IMAGES (class folders), or else images that it draws, and trains a small model on them.
demo: $(INSTALLED)
	$(PYTHON) examples/classify.py $(if $(IMAGES),--images="$(IMAGES)")

test: test-gpu test-cpu

test-cpu: $(INSTALLED) $(TOOLS)
	$(PYTEST) -m "not slow"

# On a stand-in for the driver.
test-gpu: $(INSTALLED) $(TOOLS) stand-in-gpu
	tests/with-stand-in-gpu $(PYTHON) -m pytest tests/gpu

test-native: test-codec test-augment test-engine test-scaling test-cuda test-fuzz

test-sanitized: $(DEPENDENCIES)
	$(MAKE) BUILD=sanitized test-native test-waits

# The slow checks. `.ci/run release` installs the programs that they need, and calls this.
test-release: test-wheel test-bazel test-io test-neon test-sanitized test-threads \
		check-cuda build/gpu/driver $(INSTALLED) $(TOOLS) stand-in-gpu
	tests/with-stand-in-gpu $(PYTHON) -m pytest tests/release
	$(PYTEST) -m slow

# Against the libraries that .venv's TensorFlow built.
test-io: $(INSTALLED) $(IO_ENV)/.installed
	PYTHONPATH="$(CURDIR)" $(IO_ENV)/bin/python -m pytest tests/base/test_remote.py

sdist: dist/.sdist

wheel: dist/.wheel

test-wheel: dist/.wheel stand-in-gpu
	tests/wheel/check dist/*.whl tensorflow==$(OLDEST_TENSORFLOW)
	tests/wheel/check dist/*.whl
	tests/wheel/check-bare dist/*.whl

# Then the golden datasets are read through Bazel's libraries, in a copy of the package.
test-bazel: $(INSTALLED) $(TOOLS)
	$(BAZEL) test $(addprefix --copt=,-Werror $(RUNNABLE)) --noshow_progress //...
	rm -rf build/with-bazel && mkdir build/with-bazel
	tar c --exclude=__pycache__ liquid_tf tests | tar x -C build/with-bazel
	cp -f build/bazel-bin/_engine.so build/bazel-bin/_ops.so build/with-bazel/liquid_tf
	cd build/with-bazel && "$(CURDIR)/$(PYTHON)" -m pytest --quiet -c "$(CURDIR)/pyproject.toml" --rootdir=. \
		tests/storage/test_golden.py

lint: $(TOOLS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	.venv/bin/lint-imports --no-cache
	find custom_ops tests benchmarks -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs .venv/bin/clang-format --dry-run -Werror

$(UV):
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet uv

# Elsewhere than on Debian or Ubuntu, the build says what to install.
$(LIBRARIES):
	@mkdir -p $(@D)
	if ! echo | $(CXX) -E -include stdio.h -include jpeglib.h -include png.h - >/dev/null 2>&1 \
		&& command -v apt-get >/dev/null; then root=$$([ $$(id -u) = 0 ] || echo sudo); \
		$$root apt-get update -qq && $$root apt-get install -y -qq libjpeg-dev libpng-dev; fi
	touch $@

# The build takes its headers from this TensorFlow, which saves downloading a second one.
$(DEPENDENCIES): $(PACKAGING) | $(UV) $(LIBRARIES)
	$(UV) pip install --quiet --python .venv --upgrade-package setuptools setuptools 'tensorflow>=2.22'
	$(UV) pip install --quiet --python .venv --no-build-isolation --requirements pyproject.toml
	touch $@

$(TOOLS): $(DEPENDENCIES)
	$(UV) pip install --quiet --python .venv --no-build-isolation --requirements pyproject.toml --extra dev
	touch $@

$(INSTALLED): $(DEPENDENCIES) $(NATIVE_SOURCES)
	$(UV) pip install --quiet --python .venv --no-build-isolation --no-deps --reinstall --editable .
	touch $@

dist/.sdist: $(PACKAGING) $(NATIVE_SOURCES) $(shell find liquid_tf -name '*.py') | $(UV)
	$(UV) build --quiet --python $(PYTHON) --sdist --clear
	touch $@

# auditwheel puts libjpeg-turbo and libpng into it.
dist/.wheel: dist/.sdist $(DEPENDENCIES)
	rm -rf build/wheel dist/*.whl
	$(UV) build --quiet --python $(PYTHON) --wheel dist/*.tar.gz --out-dir build/wheel
	$(UV) tool run --quiet --with patchelf auditwheel repair --exclude 'libtensorflow_*' \
		--wheel-dir dist build/wheel/*.whl
	touch $@

$(IO_ENV)/.installed: $(PACKAGING) | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(IO_ENV)
	$(UV) pip install --quiet --python $(IO_ENV) --requirements pyproject.toml $(IO_PACKAGES)
	touch $@

include tests/native/native.mk tests/native/cuda.mk tests/fuzz/fuzz.mk
include benchmarks/peers.mk
