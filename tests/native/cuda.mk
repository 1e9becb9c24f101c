# The GPU path without a GPU, and the program that checks it on one. Include it after native.mk.

STAND_IN = $(addprefix tests/stand_in_gpu/,driver.cc kernels.cc threads.cc)
# The kernels read shared memory through several types, with barriers between.
STAND_IN_FLAGS = $(NATIVE_FLAGS) -fPIC -Wno-unknown-pragmas -fno-strict-aliasing
GPU_CHECKS = tests/native/augment_checks.cc tests/native/cuda_checks.cc tests/native/queue_checks.cc

# For TensorFlow, which also looks for CUDA's other libraries.

build/stand-in/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) $(STAND_IN_FLAGS) -O2 -c $< -o $@

build/stand-in/libcuda.so.1: $(STAND_IN:%.cc=build/stand-in/%.o) tests/stand_in_gpu/stubs.py $(DEPENDENCIES)
	$(PYTHON) tests/stand_in_gpu/stubs.py 'cu(?:da|blas)?' 0 >$(@D)/stubs.c
	$(CC) -fPIC -c $(@D)/stubs.c -o $(@D)/stubs.o
	$(CXX) -shared -Wl,-Bsymbolic $(filter %.o,$^) $(@D)/stubs.o -o $@
	for library in cublas.so.12 cublasLt.so.12 cudart.so.12 cudnn.so.8 cudnn.so.9 cufft.so.11 \
		curand.so.10 cusolver.so.11 cusparse.so.12; do ln -sf $(@F) $(@D)/lib$$library; done

# It supports nothing.
build/stand-in/libnvidia-ml.so.1: tests/stand_in_gpu/stubs.py $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(PYTHON) $< nvml 3 | $(CC) -shared -fPIC -x c - -o $@

.PHONY: stand-in-gpu
stand-in-gpu: build/stand-in/libcuda.so.1 build/stand-in/libnvidia-ml.so.1

# For the native tests. A sanitized build has a driver of its own.

build/sanitized/tests/stand_in_gpu/%.o: tests/stand_in_gpu/%.cc
	@mkdir -p $(@D)
	$(CXX) $(STAND_IN_FLAGS) -O1 $(SANITIZE) -c $< -o $@

build/sanitized/libcuda.so.1: $(STAND_IN:%.cc=build/sanitized/%.o)
	$(CXX) $(SANITIZE) -shared -Wl,-Bsymbolic $^ -o $@

build/sanitized/emulation_test: $(addprefix build/sanitized/tests/stand_in_gpu/,threads.o emulation_test.o)
	$(CXX) $(SANITIZE) $^ -o $@

DRIVER = $(if $(CHECKS),$(OUT),build/stand-in)/libcuda.so.1
ON_STAND_IN = LD_LIBRARY_PATH=$(dir $(DRIVER))
CUDA_TEST = $(call objects,$(ENGINE) $(GPU_CHECKS) tests/native/cuda_test.cc)

$(OUT)/cuda_test: $(CUDA_TEST)

.PHONY: test-cuda test-waits check-cuda
test-cuda: build/sanitized/emulation_test $(OUT)/cuda_test $(DRIVER)
	build/sanitized/emulation_test
	$(ON_STAND_IN) $(OUT)/cuda_test

test-waits: $(CUDA_TEST) $(DRIVER)
	$(ON_STAND_IN) tests/native/check-waits "$(CXX) -std=c++17 -I. $(CHECKS) -c" \
		"$(CXX) $(CHECKS) $(filter-out %/queue.o,$(CUDA_TEST)) $(ENGINE_LIBRARIES)"

check-cuda: $(TOOLS)
	$(PYTHON) tests/compile_kernels.py

# benchmarks/gpu.py's program. It needs no library but the system's C and the driver.

build/gpu/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) -O3 -c $< -o $@

build/gpu/driver: $(patsubst %.cc,build/gpu/%.o,$(ENGINE) $(GPU_CHECKS) benchmarks/gpu_driver.cc)
	$(CXX) -static-libstdc++ -static-libgcc $^ -Wl,-Bstatic -ljpeg -lpng -lz -Wl,-Bdynamic -pthread -ldl -o $@
