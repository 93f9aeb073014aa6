# make test-fault-injection [THOROUGH=1] [SCENARIOS='NAME...']: see docs/hardening.md.

FAULT_INJECTION_LIBRARY := $(BUILD)/lib/libfault_injection.so
FAULT_INJECTION_TEST := $(BUILD)/tests/fault_injection_test
TEST_PROGRAMS += $(FAULT_INJECTION_TEST)

# What libc allocates inside a call that the library has taken over, such as setenv, must be traced to the library.
$(BUILD)/obj/tests/stress/fault_injection/preload/calls.o: private override CFLAGS += -fno-optimize-sibling-calls

$(FAULT_INJECTION_LIBRARY): private LDLIBS = -Wl,-soname,$(@F),--version-script,tests/stress/fault_injection/preload/exports.map
$(FAULT_INJECTION_LIBRARY): $(call objects,tests/stress/fault_injection/preload/*.c) $(SHARED_ARCHIVE)
	$(link_shared_object)

ifdef SANITIZE
$(FAULT_INJECTION_TEST): tests/stress/fault_injection/build.mk
	$(call write_skipped_program,a sanitizer takes over the same calls)
else
$(FAULT_INJECTION_TEST): private LDLIBS = -L$(BUILD)/lib -lfault_injection -linfermux -lcheck -ljansson
$(FAULT_INJECTION_TEST): $(call objects,tests/stress/fault_injection/*.c) $(TEST_SUPPORT) $(SHARED_ARCHIVE) \
		| $(FAULT_INJECTION_LIBRARY) $(SHARED_LIBRARY) $(BUILD)/bin/infermuxd $(TEST_PLUGINS) $(TEST_MODELS) $(CUDA_DOUBLE)
	$(link_program)
endif

.PHONY: test-fault-injection
test-fault-injection: $(FAULT_INJECTION_TEST)
	@$(if $(THOROUGH),INFERMUX_TEST_THOROUGH=1) $(if $(SCENARIOS),INFERMUX_TEST_SCENARIOS='$(SCENARIOS)') $<
