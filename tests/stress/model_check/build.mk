# make model-check [THOROUGH=1] [SPIN=PROGRAM]: see docs/hardening.md.

# Neither PyPI nor conda-forge has this Spin, so it comes from Debian or Ubuntu.
PINNED_SPIN := $(DEPS)/spin/usr/bin/spin
SPIN ?= $(PINNED_SPIN)
SPIN_MODELS := hand_over wake_up
SPIN_BUILD := $(BUILD)/spin$(if $(THOROUGH),-thorough)

$(PINNED_SPIN): $(DEPS)/spin.pins
	tools/setup/unpack-deb $(DEPS)/spin $$(awk '{print $$3, $$4}' $<)
	@touch $@

$(SPIN_BUILD)/%/verifier: tests/stress/model_check/%.pml tests/stress/model_check/memory.pml $(filter $(PINNED_SPIN),$(SPIN))
	@mkdir -p $(@D) && cp $(filter %.pml,$^) $(@D)
	@cd $(@D) && $(if $(findstring /,$(SPIN)),$(abspath $(SPIN)),$(SPIN)) $(if $(THOROUGH),-DTHOROUGH) -a $*.pml
	@$(CC) $(if $(THOROUGH),-O2,-O0) -w -DSAFETY -DNOFAIR -o $@ $(@D)/pan.c

.PHONY: model-check
CI_CHECKS += model-check
model-check: $(addprefix model-check/,$(SPIN_MODELS))

model-check/%: $(SPIN_BUILD)/%/verifier
	@tests/stress/model_check/check $< tests/stress/model_check/$*.pml
