CUDA_DOUBLE := $(BUILD)/tests/cuda_double/libcuda.so.1
CUDA_DOUBLE_TEST := $(BUILD)/tests/cuda_double_test
TEST_PROGRAMS += $(CUDA_DOUBLE_TEST)

# Never unloaded, because its streams are threads.
$(CUDA_DOUBLE): private LDLIBS = -lm \
	-Wl,-soname,$(@F),--version-script,tests/cuda_double/libcuda.map,-Bsymbolic,-z,nodelete
$(CUDA_DOUBLE): $(call objects,tests/cuda_double/*.c) tests/cuda_double/libcuda.map
	$(link_shared_object)

$(CUDA_DOUBLE_TEST): private LDLIBS = -lcheck $(CUDA_DOUBLE) -Wl,-rpath,'$$ORIGIN/cuda_double'
$(CUDA_DOUBLE_TEST): $(call objects,tests/cuda_double/test/*.c) $(TEST_MAIN) $(SHARED_ARCHIVE) $(CUDA_DOUBLE)
	$(link_program)

# ThreadSanitizer still sees each access to device memory, as a call to memcpy. Watching the interpreter's private
# registers too would make kernels five times slower.
$(call objects,tests/cuda_double/ptx_run.c tests/cuda_double/block.c): private COMPILE += -O2 -fno-sanitize=thread
