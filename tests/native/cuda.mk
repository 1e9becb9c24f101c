# The CUDA kernels without a GPU: emulated under the sanitizers, and compiled for every GPU.
# Include it after native.mk.

NVCC ?= nvcc
CUDA_ARCHITECTURES = 75 80 86 89 90
CUDA_FLAGS = -std=c++17 -O3 -I. --expt-relaxed-constexpr -Werror all-warnings \
	-Xcompiler -Wall,-Wextra,-Werror -Xptxas --warn-on-spills,--warn-on-local-memory-usage

# The kernels read shared memory through several types, with barriers between.
EMULATION_FLAGS = -Itests/native/cuda_emulation -Wno-unknown-pragmas -fno-strict-aliasing
CUDA_TEST = custom_ops/cuda/assemble.cu custom_ops/cuda/plan.cc benchmarks/gpu_encode.cc \
	tests/native/cuda_emulation/threads.cc tests/native/cuda_checks.cc tests/native/cuda_test.cc
CODEC_OBJECTS = $(patsubst %.cc,build/sanitized/%.o,$(wildcard custom_ops/codec/*.cc))

build/emulated/%.o: % | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(SANITIZE) $(EMULATION_FLAGS) -x c++ -c $< -o $@

build/emulated/cuda_test: $(CUDA_TEST:%=build/emulated/%.o) $(CODEC_OBJECTS)
	$(CXX) $(SANITIZE) $^ -o $@

build/emulated/cuda_emulation_test: build/emulated/tests/native/cuda_emulation/threads.cc.o \
		build/emulated/tests/native/cuda_emulation_test.cc.o
	$(CXX) $(SANITIZE) $^ -o $@

.PHONY: test-cuda check-cuda
test-cuda: build/emulated/cuda_emulation_test build/emulated/cuda_test
	build/emulated/cuda_emulation_test
	build/emulated/cuda_test

check-cuda:
	@mkdir -p build
	$(NVCC) $(CUDA_FLAGS) $(foreach n,$(CUDA_ARCHITECTURES),-gencode arch=compute_$n,code=sm_$n) \
		-c custom_ops/cuda/assemble.cu -o build/check_cuda.o

# Keeps make from looking for a way to build the dependency files.
build/emulated/%.d: ;
-include $(shell find build/emulated -name '*.d' 2>/dev/null)
