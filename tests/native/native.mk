# The native tests, which need no TensorFlow but its copy of Highway's headers.

HEADERS := $$(echo .venv/lib/python*/site-packages/tensorflow/include)
NATIVE_FLAGS = -std=c++17 -ffp-contract=off -Wall -Wextra -Werror -I. \
	-isystem $(HEADERS)/external/highway -MD -MP
SANITIZE = -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
ARM_CXX ?= aarch64-linux-gnu-g++

# The AVX-512 code is slow to compile, so the tests of threads and of Bazel lack it.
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

# A plain build links the very objects of _engine.so, and compiles only the tests.
BUILD ?= plain
OUT = build/$(BUILD)
CHECKS = $(if $(filter sanitized,$(BUILD)),$(SANITIZE))
SHIPPED = $(if $(CHECKS),,$(filter-out custom_ops/codec/%reference.cc,$(ENGINE)))
objects = $(patsubst %.cc,build/objects/%.o,$(filter $(SHIPPED),$1)) \
	$(patsubst %.cc,$(OUT)/%.o,$(filter-out $(SHIPPED),$1))

# setup.py compiles these.
$(ENGINE:%.cc=build/objects/%.o): $(INSTALLED) ;

$(OUT)/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(LEVEL) $(CHECKS) -c $< -o $@

build/threads/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(LEVEL) -g1 -fsanitize=thread $(RUNNABLE) -c $< -o $@

build/neon/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(ARM_CXX) $(NATIVE_FLAGS) -O2 -c $< -o $@

$(OUT)/codec_test: $(call objects,$(CODEC_TEST))
$(OUT)/augment_test: $(call objects,$(AUGMENT))
$(OUT)/engine_test: $(call objects,$(ENGINE) tests/native/engine_test.cc)
$(OUT)/scaling_test: $(call objects,$(ENGINE) tests/native/scaling_test.cc)
$(OUT)/scaling_test: ENGINE_LIBRARIES += \
	$(foreach lock,mutex_lock rwlock_rdlock rwlock_wrlock,-Xlinker --wrap=pthread_$(lock))
$(addprefix $(OUT)/,codec_test augment_test engine_test scaling_test cuda_test):
	$(CXX) $(CHECKS) $^ $(ENGINE_LIBRARIES) -o $@

build/threads/engine_test: $(patsubst %.cc,build/threads/%.o,$(ENGINE) tests/native/engine_test.cc)
	$(CXX) -fsanitize=thread $^ $(ENGINE_LIBRARIES) -o $@

build/neon/codec_test: $(patsubst %.cc,build/neon/%.o,$(CODEC_TEST))
	$(ARM_CXX) -static $^ -o $@

build/neon/augment_test: $(patsubst %.cc,build/neon/%.o,$(AUGMENT))
	$(ARM_CXX) -static $^ -pthread -o $@

.PHONY: test-codec test-augment test-engine test-scaling test-threads test-neon
test-codec test-augment test-engine test-scaling: test-%: $(OUT)/%_test
	$<

test-threads: build/threads/engine_test
	TSAN_OPTIONS=halt_on_error=1 $<

test-neon: build/neon/codec_test build/neon/augment_test
	for test in $^; do qemu-aarch64 $$test || exit; done

# Keeps make from looking for a way to build the dependency files.
build/%.d: ;
-include $(shell find $(addprefix build/,plain sanitized threads neon gpu stand-in fuzz) \
	-name '*.d' 2>/dev/null)
