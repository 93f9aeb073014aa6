# make test-python [PYTEST='-k NAME']: the package's tests, and those of the tools that are written in Python.
# `make test` runs the same program.

PYTHON_TEST := $(BUILD)/tests/python_test
TEST_PROGRAMS := $(PYTHON_TEST) $(TEST_PROGRAMS) # first, since it takes the longest

# It checks the metrics. Since it comes from Debian, `make test` uses it only if it is there.
PROMTOOL := $(DEPS)/promtool/usr/bin/promtool
.PHONY: promtool
promtool: $(PROMTOOL)
$(PROMTOOL): $(DEPS)/promtool.pins
	tools/setup/unpack-deb $(DEPS)/promtool $$(awk '{print $$3, $$4}' $<)
	@touch $@

# Python would have to be started with the sanitizer's runtime, as docs/python.md shows.
ifdef SANITIZE
$(PYTHON_TEST): tests/python/build.mk
	$(call write_skipped_program,the interpreter has no sanitizer)
else
$(PYTHON_TEST): tests/python/build.mk $(DEPS)/python.installed | python $(TEST_PLUGINS) $(TEST_MODELS) \
		$(MINILM) $(EXAMPLE_FILES) $(TORCH_PACKAGES) $(EXPORTS) $(PACKAGED) $(BENCH) $(CTL) $(GATEWAY) $(CUDA_DOUBLE)
	@printf '%s\n' '#!/bin/sh' 'export INFERMUX_TEST_BUILD="$(abspath $(BUILD))"' \
		'export PYTHONPATH="$(abspath $(BUILD))/python" PYTHONNOUSERSITE=1' 'cd "$(CURDIR)"' \
		'export PATH="$(abspath $(dir $(PROMTOOL))):$$PATH"' \
		'exec "$(abspath $(TEST_PYTHON))" -m pytest -q tests/python tests/system/tools "$$@"' >$@ && chmod +x $@
endif

.PHONY: test-python
test-python: $(PYTHON_TEST) $(TEST_PLUGINS)
	@$< $(PYTEST)

# The bundled runtime has no wheel for the oldest Python that the package supports. These tests need none.
OLDEST_PYTHON_TESTS := asyncio client interruption reload restart scheduling serve submit views
.PHONY: test-oldest-python
CI_CHECKS += test-oldest-python
test-oldest-python: python $(DEPS)/gateway.installed $(TEST_PLUGINS) $(TEST_MODELS) $(CTL)
	@INFERMUX_TEST_BUILD="$(abspath $(BUILD))" PYTHONPATH="$(abspath $(BUILD))/python" PYTHONNOUSERSITE=1 \
		$(DEPS)/gateway/bin/python -m pytest -q $(OLDEST_PYTHON_TESTS:%=tests/python/test_%.py)
