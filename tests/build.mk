.PHONY: test test-programs test-gpu gpu-bundle

TEST_MAIN := $(BUILD)/obj/tests/fixtures/support/test.o
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*_test.c))

$(UNIT_TESTS): LDLIBS = -lcheck $(BROKER_LIBS)
$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(TEST_MAIN) $(BROKER_ARCHIVE) $(SHARED_ARCHIVE)
	$(link_program)

# The broker's parts without their threads, for the simulation and the fuzzers.
THREADLESS_BROKER := $(call objects,tests/fixtures/threadless/*.c)

# $(call write_skipped_program,REASON) stands in for a test program that cannot run in this build, so that it is counted.
write_skipped_program = @mkdir -p $(@D) && printf '%s\n' '\#!/bin/sh' 'echo "skipped $(@F): $(1)"' \
	'echo "0 passed, 0 failed, 1 skipped"' >$@ && chmod +x $@

# What the system tests serve and run

TEST_PLUGINS := $(patsubst tests/fixtures/%.c,$(BUILD)/tests/%.so,$(wildcard tests/fixtures/plugins/*.c))
TEST_MODELS := $(BUILD)/tests/models/generated
TEST_HELPERS := $(addprefix $(BUILD)/tests/,find_gpu static_client allocation_counter.so)
MINILM := $(addprefix $(BUILD)/tests/models/,minilm.onnx minilm_quantized.onnx)

$(TEST_PLUGINS): $(BUILD)/tests/%.so: $(BUILD)/obj/tests/fixtures/%.o
	$(link_shared_object)

$(TEST_MODELS): $(addprefix tests/fixtures/models/,generate.py batchable.py graphs.py) $(DEPS)/test.installed
	$(VENV)/python -B $< $(@D)
	@touch $@

# A failed download leaves no file, and so is tried again the next time.
$(DEPS)/models/minilm.onnx $(DEPS)/models/minilm_quantized.onnx:
	@$(PYTHON) tests/fixtures/models/download.py $@

$(MINILM): $(BUILD)/tests/%: $(DEPS)/%
	@mkdir -p $(@D) && ln -sf $(abspath $<) $@

$(BUILD)/tests/find_gpu: $(BUILD)/obj/tests/fixtures/support/programs/find_gpu.o $(SHARED_ARCHIVE)
	$(link_program)

$(BUILD)/tests/static_client: $(BUILD)/obj/tests/fixtures/support/programs/static_client.o $(STATIC_LIBRARY)
	$(link_program)

$(BUILD)/tests/allocation_counter.so: $(BUILD)/obj/tests/fixtures/support/programs/allocation_counter.o
	$(link_shared_object)

# System tests. Like every program they lie one folder deep, which is where $ORIGIN/../lib works.

SYSTEM_TESTS := $(patsubst %.c,$(BUILD)/system-tests/%,$(notdir $(wildcard tests/system/*/*_test.c)))
SYSTEM_TEST_NEEDS += all pipeline-models $(SYSTEM_TESTS) $(TEST_PLUGINS) $(TEST_MODELS) $(TEST_HELPERS)

# An archive, so that only the programs which use the raw client need libnng.
TEST_SUPPORT := $(BUILD)/obj/test_support.a
$(TEST_SUPPORT): $(call objects,tests/fixtures/support/*.c tools/common/launcher.c)
	$(archive)

$(SYSTEM_TESTS): private LDLIBS = -L$(BUILD)/lib -Wl,--as-needed -linfermux -lcheck -ljansson -lnng
.SECONDEXPANSION:
$(SYSTEM_TESTS): $(BUILD)/system-tests/%: $$(call objects,tests/system/*/$$*.c) $(TEST_SUPPORT) $(SHARED_ARCHIVE) \
		| $(SHARED_LIBRARY)
	$(link_program)

# Running them. Other build files add to SYSTEM_TEST_NEEDS, and to TEST_PROGRAMS, which run once and not in each lane
# setting. Some come later, hence the second expansion.

test-programs: $$(TEST_PROGRAMS) $(UNIT_TESTS) $$(SYSTEM_TEST_NEEDS) $(MINILM) $$(CUDA_DOUBLE)

test: test-programs
	@tests/run $(BUILD) $(TEST_PROGRAMS) $(UNIT_TESTS)

test-gpu: $$(SYSTEM_TEST_NEEDS) $(MINILM)
	@tests/run --gpu $(BUILD)

gpu-bundle: $$(SYSTEM_TEST_NEEDS) python
	@tests/fixtures/support/bundle $(BUILD) $(LIBRARIES) $(BUILD)/gpu-bundle
