# make simulate [SEEDS=1000] [SEED=0]: see docs/testing.md. `make test` runs the same program on fewer seeds.

SIMULATION_TEST := $(BUILD)/tests/simulation_test
TEST_PROGRAMS += $(SIMULATION_TEST)

$(SIMULATION_TEST): private LDLIBS = -lcheck $(BROKER_LIBS)
$(SIMULATION_TEST): $(call objects,tests/simulation/*.c) $(THREADLESS_BROKER) $(TEST_MAIN) $(BROKER_ARCHIVE) \
		$(SHARED_ARCHIVE) | $(BUILD)/tests/plugins/linear.so
	$(link_program)

.PHONY: simulate
simulate: $(SIMULATION_TEST)
	@INFERMUX_TEST_SEED=$(or $(SEED),0) INFERMUX_TEST_SEEDS=$(or $(SEEDS),1000) $<
