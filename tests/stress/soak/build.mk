# make soak [SECONDS=1800] [SEED=0] [CLIENTS=64]: see docs/hardening.md.

SOAK := $(BUILD)/tests/soak
SOAK_TEST := $(BUILD)/tests/soak_test
TEST_PROGRAMS += $(SOAK_TEST)

$(SOAK): $(call objects,tests/stress/soak/*.c) | $(BUILD)/bin/infermuxd $(BUILD)/tests/plugins/recorder.so $(TEST_MODELS)
$(SOAK_TEST): $(BUILD)/obj/tests/stress/soak/self_test/soak_test.o | $(SOAK) $(BUILD)/tests/faulty_wait.so
$(SOAK) $(SOAK_TEST): private LDLIBS = $(TEST_SUPPORT) $(SHARED_ARCHIVE) -L$(BUILD)/lib -linfermux -lcheck -ljansson
$(SOAK) $(SOAK_TEST): $(TEST_SUPPORT) $(SHARED_ARCHIVE) | $(SHARED_LIBRARY)
	$(link_program)

$(BUILD)/tests/faulty_wait.so: $(BUILD)/obj/tests/stress/soak/self_test/faulty_wait.o
	$(link_shared_object)

.PHONY: soak
soak: $(SOAK)
	@INFERMUX_SOAK_SECONDS=$(or $(SECONDS),1800) INFERMUX_SOAK_CLIENTS=$(or $(CLIENTS),64) \
		INFERMUX_TEST_SEED=$(or $(SEED),0) LSAN_OPTIONS=suppressions=$(abspath tests/fixtures/support/leaks.supp) $(SOAK)
