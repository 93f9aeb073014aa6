# make test-fault-injection [THOROUGH=1] [SCENARIOS='NAME...']: see docs/hardening.md. A sanitizer takes over the same calls, so it runs without.

FAULT_INJECTION_LIBRARY := $(BUILD)/lib/libfault_injection.so
FAULT_INJECTION_TEST := $(BUILD)/tests/fault_injection_test
TEST_PROGRAMS += $(if $(SANITIZE),,$(FAULT_INJECTION_TEST))

# What libc allocates inside a call that the library has taken over, such as setenv, must be traced to the library.
$(BUILD)/obj/tests/stress/fault_injection/preload/calls.o: private override CFLAGS += -fno-optimize-sibling-calls

$(FAULT_INJECTION_LIBRARY): private LDLIBS = -Wl,-soname,$(@F),--version-script,tests/stress/fault_injection/preload/exports.map
$(FAULT_INJECTION_LIBRARY): $(call objects,tests/stress/fault_injection/preload/*.c) $(SHARED_ARCHIVE)
	$(link_shared_object)

$(FAULT_INJECTION_TEST): private LDLIBS = -L$(BUILD)/lib -lfault_injection -linfermux -lcheck -ljansson
$(FAULT_INJECTION_TEST): $(call objects,tests/stress/fault_injection/*.c) $(TEST_SUPPORT) $(SHARED_ARCHIVE) \
		| $(FAULT_INJECTION_LIBRARY) $(SHARED_LIBRARY) $(BUILD)/bin/infermuxd $(TEST_PLUGINS) $(TEST_MODELS) $(CUDA_DOUBLE)
	$(link_program)

.PHONY: test-fault-injection
test-fault-injection: $(FAULT_INJECTION_TEST)
	@$(if $(THOROUGH),INFERMUX_TEST_THOROUGH=1) $(if $(SCENARIOS),INFERMUX_TEST_SCENARIOS='$(SCENARIOS)') $<
