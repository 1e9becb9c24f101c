# The native tests, which need no TensorFlow but its copy of Highway's headers.

HEADERS := $$(echo .venv/lib/python*/site-packages/tensorflow/include)
NATIVE_FLAGS = -std=c++17 -ffp-contract=off -Wall -Wextra -Werror -I. \
	-isystem $(HEADERS)/external/highway -MD -MP
SANITIZE = -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
ARM_CXX ?= aarch64-linux-gnu-g++

# The AVX-512 code takes half of a build's time, so only `test-targets` has it.
ifeq ($(shell uname -m),x86_64)
RUNNABLE = '-DHWY_BROKEN_TARGETS=(HWY_AVX3|HWY_AVX3_DL)' -DN_AVX3=N_AVX2 -DN_AVX3_DL=N_AVX2
endif

CORE = $(wildcard custom_ops/codec/*.cc custom_ops/geometry/*.cc)
CODEC_TEST = $(CORE) tests/native/codec_test.cc tests/native/dct_checks.cc
AUGMENT = $(wildcard custom_ops/augment/*.cc) custom_ops/base/buffer.cc custom_ops/codec/target.cc \
	tests/native/augment_test.cc
ENGINE = $(filter-out custom_ops/ops/%,$(wildcard custom_ops/*/*.cc))
ENGINE_LIBRARIES = -pthread -ljpeg -lpng -lz -ldl
# Only loops over pixels are worth the time that optimizing takes.
HOT = $(CODEC_TEST) custom_ops/augment/apply.cc custom_ops/augment/finish.cc \
	tests/native/cuda_checks.cc tests/fuzz/codec.cc
LEVEL = $(if $(filter $(HOT),$<),-O1,-O0)

sanitized = $(patsubst %.cc,build/sanitized/%.o,$1)

build/sanitized/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(LEVEL) $(SANITIZE) $(RUNNABLE) -c $< -o $@

build/threads/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(LEVEL) -g1 -fsanitize=thread $(RUNNABLE) -c $< -o $@

build/targets/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) -O1 $(SANITIZE) -c $< -o $@

build/neon/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(ARM_CXX) $(NATIVE_FLAGS) -O2 -c $< -o $@

build/sanitized/codec_test: $(call sanitized,$(CODEC_TEST))
	$(CXX) $(SANITIZE) $^ -o $@

build/targets/codec_test: $(patsubst %.cc,build/targets/%.o,$(CODEC_TEST))
	$(CXX) $(SANITIZE) $^ -o $@

build/sanitized/augment_test: $(call sanitized,$(AUGMENT))
	$(CXX) $(SANITIZE) $^ -pthread -o $@

build/targets/augment_test: $(patsubst %.cc,build/targets/%.o,$(AUGMENT))
	$(CXX) $(SANITIZE) $^ -pthread -o $@

build/sanitized/engine_test: $(call sanitized,$(ENGINE) tests/native/engine_test.cc)
	$(CXX) $(SANITIZE) $^ $(ENGINE_LIBRARIES) -o $@

build/threads/engine_test: $(patsubst %.cc,build/threads/%.o,$(ENGINE) tests/native/engine_test.cc)
	$(CXX) -fsanitize=thread $^ $(ENGINE_LIBRARIES) -o $@

build/neon/codec_test: $(patsubst %.cc,build/neon/%.o,$(CODEC_TEST))
	$(ARM_CXX) -static $^ -o $@

build/neon/augment_test: $(patsubst %.cc,build/neon/%.o,$(AUGMENT))
	$(ARM_CXX) -static $^ -pthread -o $@

.PHONY: test-codec test-augment test-engine test-targets test-threads test-neon
test-codec test-augment test-engine: test-%: build/sanitized/%_test
	$<

test-targets: build/targets/codec_test build/targets/augment_test
	for test in $^; do $$test || exit; done

test-threads: build/threads/engine_test
	TSAN_OPTIONS=halt_on_error=1 $<

test-neon: build/neon/codec_test build/neon/augment_test
	for test in $^; do qemu-aarch64 $$test || exit; done

# Keeps make from looking for a way to build the dependency files.
build/%.d: ;
-include $(shell find $(addprefix build/,sanitized targets threads neon gpu stand-in fuzz) \
	-name '*.d' 2>/dev/null)
