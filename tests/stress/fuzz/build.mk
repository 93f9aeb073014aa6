# make fuzz [SECONDS=600] [FUZZERS='NAME...']: see docs/hardening.md.
# Fuzzer NAME is tests/stress/fuzz/NAME_fuzzer.c. Its further objects are prerequisites of $(BUILD)/fuzzers/NAME, and its
# further libraries are in NAME_FUZZ_LIBS.

ALL_FUZZERS := $(patsubst tests/stress/fuzz/%_fuzzer.c,%,$(wildcard tests/stress/fuzz/*_fuzzer.c))
FUZZERS ?= $(ALL_FUZZERS)

# The system's clang if it has libFuzzer, which is a package of its own on Debian, and else the pinned one.
PINNED_CLANG := $(DEPS)/fuzz/bin/clang
FUZZ_CC ?= $(if $(wildcard $(shell clang -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer*),clang,$(PINNED_CLANG))

# $(call fuzz_with,FOLDER,OPTIMIZATION,LIBFUZZER'S OPTIONS). Warnings are for the ordinary compiler and clang-tidy.
fuzz_with = $(if $(filter $(PINNED_CLANG),$(FUZZ_CC)),$(MAKE) --no-print-directory $(DEPS)/fuzz.installed &&) \
	$(MAKE) --no-print-directory $(addprefix run-fuzzer/,$(FUZZERS)) BUILD=$(BUILD)/$(1) CC=$(FUZZ_CC) \
	SANITIZE=address,undefined CFLAGS='$(2) -g1 -w -fsanitize=fuzzer-no-link' FUZZ_OPTIONS='$(3)'

.PHONY: fuzz fuzz-briefly
fuzz: $(LIBRARIES_READY)
	+@$(call fuzz_with,fuzz,-O1,-max_total_time=$(or $(SECONDS),600))

# Building takes longer than running, so it does not optimize, and reuses the objects that no input reaches.
UNFUZZED := $(call objects,$(addprefix broker/,*.c supervisor/*.c resources/*.c backends/*/*.c executor/probe/*.c))
CI_CHECKS += fuzz-briefly
fuzz-briefly: $(UNFUZZED)
	@mkdir -p $(BUILD)/$@ && cd $(BUILD) && cp -pu --parents $(UNFUZZED:$(BUILD)/%=%) $@
	+@$(call fuzz_with,fuzz-briefly,-O0,-seed=1 -runs=2000)

run-fuzzer/%: $(BUILD)/fuzzers/%
	@tests/stress/fuzz/run $(BUILD) $* $(FUZZ_OPTIONS)

# An archive's place among the objects does not matter inside a group.
$(BUILD)/fuzzers/%: private LINK = $(CC) $(CFLAGS) $(SANITIZER_FLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ \
	$(filter %.o,$^) -Wl,--start-group $(filter %.a,$^) -Wl,--end-group
$(BUILD)/fuzzers/%: private LDLIBS = $($(@F)_FUZZ_LIBS) $(BROKER_LIBS)
$(addprefix $(BUILD)/fuzzers/,$(ALL_FUZZERS)): $(BUILD)/fuzzers/%: $(BUILD)/obj/tests/stress/fuzz/%_fuzzer.o \
		$(BUILD)/obj/tests/stress/fuzz/script.o $(BROKER_ARCHIVE) $(SHARED_ARCHIVE)
	$(link_program)

$(addprefix $(BUILD)/fuzzers/,control records ring): $(BUILD)/obj/tests/stress/fuzz/session.o $(THREADLESS_BROKER) \
	$(BUILD)/tests/plugins/echo.so $(BUILD)/tests/plugins/recorder.so

client_FUZZ_LIBS := -Wl,--wrap=poll
# Objects, not an archive, so that a function of the broker's with the same name is never linked instead.
$(BUILD)/fuzzers/client: $(BUILD)/obj/tests/stress/fuzz/fake_broker.o $(call objects,client/*.c)

run-fuzzer/proof: $(BUILD)/runs/proof/corpus/0.onnx
$(BUILD)/runs/proof/corpus/0.onnx: $(DEPS)/test.installed
	@mkdir -p $(@D) && $(VENV)/python -B tests/fixtures/python/random_graphs.py $(@D)
