# The reader under ThreadSanitizer. Include it after native.mk.

# As one unit it compiles in a fraction of the time, since its files share their headers.
READING = $(wildcard custom_ops/reading/*.cc) custom_ops/ops/pool.cc
WITH_READING = -isystem $(HEADERS) $(addprefix -include ,$(READING))
READING_CODEC = custom_ops/codec/container.cc custom_ops/codec/crc32c.cc

build/threads/test.o: tests/native/threads_test.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) -O0 -g1 -fsanitize=thread $(WITH_READING) -c $< -o $@

build/threads/%.o: %.cc | $(INSTALLED)
	@mkdir -p $(@D)
	$(CXX) $(NATIVE_FLAGS) -O1 -g1 -fsanitize=thread -c $< -o $@

build/threads/test: build/threads/test.o $(READING_CODEC:%.cc=build/threads/%.o)
	$(CXX) -fsanitize=thread -pthread $^ -o $@

.PHONY: test-threads
test-threads: build/threads/test
	TSAN_OPTIONS=halt_on_error=1 $<

-include $(shell find build/threads -name '*.d' 2>/dev/null)
