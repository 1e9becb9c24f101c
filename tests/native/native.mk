# The native tests, which need no TensorFlow but its copy of Highway's headers.

HEADERS = $(shell $(PYTHON) -c "import importlib.util as u; \
	print(u.find_spec('tensorflow').submodule_search_locations[0])")/include
NATIVE_FLAGS = -std=c++17 -Wall -Wextra -Werror -I. -isystem $(HEADERS)/external/highway -MD
SANITIZE = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
ARM_CXX ?= aarch64-linux-gnu-g++

CORE = $(wildcard custom_ops/codec/*.cc custom_ops/geometry/*.cc)
CODEC_TEST = $(CORE) tests/native/codec_test.cc

build/sanitized/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(SANITIZE) -c $< -o $@

build/neon/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(ARM_CXX) $(NATIVE_FLAGS) -O2 -c $< -o $@

build/sanitized/codec_test: $(CODEC_TEST:%.cc=build/sanitized/%.o)
	$(CXX) $(SANITIZE) $^ -o $@

build/neon/codec_test: $(CODEC_TEST:%.cc=build/neon/%.o)
	$(ARM_CXX) -static $^ -o $@

build/ops/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) -isystem $(HEADERS) -O1 -c $< -o $@

.PHONY: test-native test-neon check-ops
# Fails on a compiler warning in the code that the tests below do not build.
check-ops: $(patsubst %.cc,build/ops/%.o,$(wildcard custom_ops/ops/*.cc custom_ops/reading/*.cc))

test-native: build/sanitized/codec_test
	$<

test-neon: build/neon/codec_test
	qemu-aarch64 $<

-include $(shell find build/sanitized build/neon build/ops -name '*.d' 2>/dev/null)
