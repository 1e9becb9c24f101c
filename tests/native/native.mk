# The native tests, which need no TensorFlow but its copy of Highway's headers.

HEADERS = $(shell $(PYTHON) -c "import importlib.util as u; \
	print(u.find_spec('tensorflow').submodule_search_locations[0])")/include
NATIVE_FLAGS = -std=c++17 -Wall -Wextra -Werror -I. -isystem $(HEADERS)/external/highway -MD -MP
SANITIZE = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
ARM_CXX ?= aarch64-linux-gnu-g++

# Code that this CPU cannot run takes half of a build's time, so test builds leave it out.
ifeq ($(shell uname -m)$(shell grep -o -m1 avx512f /proc/cpuinfo),x86_64)
RUNNABLE = '-DHWY_BROKEN_TARGETS=(HWY_AVX3|HWY_AVX3_DL)' -DN_AVX3=N_AVX2 -DN_AVX3_DL=N_AVX2
endif

CORE = $(wildcard custom_ops/codec/*.cc custom_ops/geometry/*.cc)
CODEC_TEST = $(CORE) tests/native/codec_test.cc

build/sanitized/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(SANITIZE) $(RUNNABLE) -c $< -o $@

build/neon/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(ARM_CXX) $(NATIVE_FLAGS) -O2 -c $< -o $@

build/sanitized/codec_test: $(CODEC_TEST:%.cc=build/sanitized/%.o)
	$(CXX) $(SANITIZE) $^ -o $@

build/neon/codec_test: $(CODEC_TEST:%.cc=build/neon/%.o)
	$(ARM_CXX) -static $^ -o $@

.PHONY: test-native test-neon
test-native: build/sanitized/codec_test
	$<

test-neon: build/neon/codec_test
	qemu-aarch64 $<

-include $(shell find build/sanitized build/neon -name '*.d' 2>/dev/null)
