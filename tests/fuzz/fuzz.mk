# The fuzzers. Include it after those in tests/native. docs/robustness.md says how to run them.

FUZZ_SECONDS ?= 600
FUZZ_CXX ?= clang++
FUZZ_FLAGS = -O2 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_OPTIONS = -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -artifact_prefix=build/fuzz/
FUZZ_KERNELS = custom_ops/cuda/assemble.cu custom_ops/cuda/plan.cc
FUZZ_FIBRES = tests/native/cuda_emulation/threads.cc

# The harnesses on seeded inputs, from the objects of the native tests.

build/sanitized/seeded_codec: $(patsubst %.cc,build/sanitized/%.o,$(CORE) tests/fuzz/codec.cc \
		tests/fuzz/seeded.cc)
	$(CXX) $(SANITIZE) $^ -o $@

build/emulated/seeded_cuda: $(patsubst %,build/emulated/%.o,$(FUZZ_KERNELS) $(FUZZ_FIBRES) \
		tests/fuzz/cuda.cc) $(CODEC_OBJECTS) build/sanitized/tests/fuzz/seeded.o
	$(CXX) $(SANITIZE) $^ -o $@

build/neon/seeded_codec: $(patsubst %.cc,build/neon/%.o,$(CORE) tests/fuzz/codec.cc \
		tests/fuzz/seeded.cc)
	$(ARM_CXX) -static $^ -o $@

build/sanitized/seeded_rows: build/sanitized/reading.o $(READING_CODEC:%.cc=build/sanitized/%.o) \
		build/sanitized/tests/fuzz/seeded.o
	$(CXX) $(SANITIZE) -pthread $^ -o $@

build/sanitized/reading.o: tests/fuzz/rows.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) $(SANITIZE) -O0 $(WITH_READING) -c $< -o $@

.PHONY: test-fuzz
test-fuzz: build/sanitized/seeded_codec build/emulated/seeded_cuda build/sanitized/seeded_rows
	build/sanitized/seeded_codec mutate 5000
	build/emulated/seeded_cuda mutate 1000
	build/sanitized/seeded_rows mutate 5000

# The same harnesses under libFuzzer.

# Tracing comparisons in loops over samples slows them several times, and guides nothing.
build/fuzz/%.o: % | $(INSTALLED)
	@mkdir -p $(@D)
	$(FUZZ_CXX) $(filter-out -W%,$(NATIVE_FLAGS)) $(FUZZ_FLAGS) $(RUNNABLE) $(EMULATION_FLAGS) \
		$(if $(filter custom_ops/%,$<),-fsanitize=fuzzer-no-link) \
		$(if $(filter %/container.cc %/codec.cc %/plan.cc,$<),,-fno-sanitize-coverage=trace-cmp) \
		-x c++ -c $< -o $@

FUZZ_CORE = $(CORE:%=build/fuzz/%.o)

build/fuzz/codec: $(FUZZ_CORE) build/fuzz/tests/fuzz/codec.cc.o
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer $^ -o $@

build/fuzz/cuda: $(FUZZ_CORE) $(patsubst %,build/fuzz/%.o,$(FUZZ_KERNELS) $(FUZZ_FIBRES) \
		tests/fuzz/cuda.cc)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer $^ -o $@

build/fuzz/rows.o: tests/fuzz/rows.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(FUZZ_CXX) $(filter-out -W%,$(NATIVE_FLAGS)) $(FUZZ_FLAGS) -O1 -fsanitize=fuzzer-no-link \
		$(WITH_READING) -c $< -o $@

build/fuzz/rows: build/fuzz/rows.o $(READING_CODEC:%=build/fuzz/%.o)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer $^ -o $@

.PHONY: fuzz-codec fuzz-cuda fuzz-rows fuzz-neon
fuzz-codec fuzz-cuda: build/sanitized/seeded_codec
fuzz-rows: build/sanitized/seeded_rows
fuzz-codec fuzz-cuda fuzz-rows: fuzz-%: build/fuzz/%
	$(filter build/sanitized/%,$^) write build/fuzz/corpus/$*
	$< $(FUZZ_OPTIONS) -max_len=$(if $(filter rows,$*),400,12000) build/fuzz/corpus/$*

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

build/fuzz/%.d: ;
-include $(shell find build/fuzz -name '*.d' 2>/dev/null)
