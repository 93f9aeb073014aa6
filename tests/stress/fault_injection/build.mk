# make test-scarcity [THOROUGH=1] [SCENES='NAME...']: see docs/hardening.md. A sanitizer takes over the same calls, so it runs without.

SCARCITY_LIBRARY := $(BUILD)/lib/libscarcity.so
SCARCITY_TEST := $(BUILD)/tests/scarcity_test
TEST_PROGRAMS += $(if $(SANITIZE),,$(SCARCITY_TEST))

# What libc allocates inside a call that the library has taken over, such as setenv, must be traced to the library.
$(BUILD)/obj/tests/stress/fault_injection/preload/calls.o: private override CFLAGS += -fno-optimize-sibling-calls

$(SCARCITY_LIBRARY): private LDLIBS = -Wl,-soname,$(@F),--version-script,tests/stress/fault_injection/preload/exports.map
$(SCARCITY_LIBRARY): $(call objects,tests/stress/fault_injection/preload/*.c) $(SHARED_ARCHIVE)
	$(link_shared_object)

$(SCARCITY_TEST): private LDLIBS = -L$(BUILD)/lib -lscarcity -linfermux -lcheck -ljansson
$(SCARCITY_TEST): $(call objects,tests/stress/fault_injection/*.c tests/fixtures/support/*.c) $(SHARED_ARCHIVE) \
		| $(SCARCITY_LIBRARY) $(SHARED_LIBRARY) $(BUILD)/bin/infermuxd $(TEST_PLUGINS) $(TEST_MODELS) $(CUDA_DOUBLE)
	$(link_program)

.PHONY: test-scarcity
test-scarcity: $(SCARCITY_TEST)
	@$(if $(THOROUGH),INFERMUX_TEST_THOROUGH=1) $(if $(SCENES),INFERMUX_TEST_SCENES='$(SCENES)') $<
