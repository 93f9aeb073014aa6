# make test-gateway [PYTEST='-k NAME']. `make test` runs the same program, also on the sanitizers' builds.

GATEWAY_TEST := $(BUILD)/tests/gateway_test
TEST_PROGRAMS += $(GATEWAY_TEST)

$(GATEWAY_TEST): tests/gateway/build.mk $(DEPS)/gateway.installed | $(GATEWAY) $(BUILD)/bin/infermuxd \
		$(BUILD)/bin/infermuxctl $(addprefix $(BUILD)/tests/plugins/,echo.so scripted.so) $(TEST_MODELS)
	@printf '%s\n' '#!/bin/sh' 'export INFERMUX_TEST_BUILD="$(abspath $(BUILD))" PYTHONNOUSERSITE=1' \
		'exec "$(abspath $(DEPS))/gateway/bin/python" -m pytest -q "$${@:-$(CURDIR)/tests/gateway}"' \
		>$@ && chmod +x $@

.PHONY: test-gateway
test-gateway: $(GATEWAY_TEST)
	@$< tests/gateway $(PYTEST)

gateway_FUZZ_LIBS := -lmicrohttpd -lz
$(BUILD)/fuzzers/gateway: $(call objects,tools/gateway/protocol/*.c tools/common/datatype.c)
