# The fuzzers. Include it after those in tests/native. docs/robustness.md says how to run them.

FUZZ_SECONDS ?= 600
FUZZ_CXX ?= clang++
# The stand-in driver has types of its own behind CUDA's opaque handles. Clang leaves GCC's
# macro undefined, which keeps loops from being unrolled.
FUZZ_FLAGS = -O2 -g1 -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all \
	-D__SANITIZE_ADDRESS__
FUZZ_OPTIONS = -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -artifact_prefix=build/fuzz/

# The harnesses on seeded inputs, from the objects of the native tests.

$(OUT)/seeded_%: $(call objects,$(ENGINE) tests/fuzz/seeded.cc) $(OUT)/tests/fuzz/%.o
	$(CXX) $(CHECKS) $^ $(ENGINE_LIBRARIES) -o $@

build/neon/seeded_codec: $(patsubst %.cc,build/neon/%.o,$(CORE) tests/fuzz/codec.cc \
		tests/fuzz/seeded.cc)
	$(ARM_CXX) -static $^ -o $@

HARNESSES = codec cuda rows
.SECONDARY:

.PHONY: test-fuzz
test-fuzz: $(HARNESSES:%=$(OUT)/seeded_%) $(DRIVER)
	$(OUT)/seeded_codec mutate 5000
	$(ON_STAND_IN) $(OUT)/seeded_cuda mutate 1000
	$(OUT)/seeded_rows mutate 1000 2> >(grep -v "^liquid_tf skips" >&2)

# The same harnesses under libFuzzer.

# Tracing comparisons in loops over samples slows them several times, and guides nothing.
build/fuzz/%.o: %.cc | $(DEPENDENCIES)
	@mkdir -p $(@D)
	$(FUZZ_CXX) $(filter-out -W%,$(STAND_IN_FLAGS)) $(FUZZ_FLAGS) \
		$(if $(filter custom_ops/% %/kernels.cc,$<),-fsanitize=fuzzer-no-link) \
		$(if $(filter %_tile.cc custom_ops/geometry/% %/kernels.cc,$<),-fno-sanitize-coverage=trace-cmp) \
		-c $< -o $@

build/fuzz/libcuda.so.1: $(STAND_IN:%.cc=build/fuzz/%.o)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -shared -Wl,-Bsymbolic $^ -o $@

$(HARNESSES:%=build/fuzz/%): build/fuzz/%: $(ENGINE:%.cc=build/fuzz/%.o) build/fuzz/tests/fuzz/%.o
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer -rdynamic $^ $(ENGINE_LIBRARIES) -o $@

.PHONY: fuzz-codec fuzz-cuda fuzz-rows fuzz-neon
fuzz-cuda: build/fuzz/libcuda.so.1
# A failed batch's threads outlive the input, so leaks are looked for only at the exit.
fuzz-rows: FUZZ_OPTIONS += -detect_leaks=0
$(HARNESSES:%=fuzz-%): fuzz-%: build/fuzz/% $(OUT)/seeded_%
	$(OUT)/seeded_$* write build/fuzz/corpus/$*
	LD_LIBRARY_PATH=build/fuzz $< $(FUZZ_OPTIONS) -max_len=$(if $(filter rows,$*),400,12000) \
		build/fuzz/corpus/$*

# Replays what fuzz-codec found, and goes on with seeded inputs.
fuzz-neon: build/neon/seeded_codec
	qemu-aarch64 $< replay build/fuzz/corpus/codec
	qemu-aarch64 $< mutate 100000

# The parsers in Python, under atheris.

PYTHON_FUZZERS = $(addprefix fuzz-,manifest index pictures containers)
.PHONY: $(PYTHON_FUZZERS)
fuzz-manifest fuzz-index: FUZZ_OPTIONS += -max_len=24
$(PYTHON_FUZZERS): fuzz-%: | $(INSTALLED)
	$(PYTHON) -m pip install --quiet atheris
	$(PYTHON) tests/fuzz/run.py $* build/fuzz/corpus/$* $(FUZZ_OPTIONS) -rss_limit_mb=4096
