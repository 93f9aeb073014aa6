# make test-python [PYTEST='-k NAME']. `make test` runs the same program.

PYTHON_TEST := $(BUILD)/tests/python_test
TEST_PROGRAMS := $(PYTHON_TEST) $(TEST_PROGRAMS) # first, since it takes the longest

# Python would have to be started with the sanitizer's runtime, as docs/python.md shows.
ifdef SANITIZE
$(PYTHON_TEST): tests/python/build.mk
	@mkdir -p $(@D)
	@printf '%s\n' '#!/bin/sh' 'echo "skipped tests/python: the interpreter has no sanitizer"' \
		'echo "python_test: 0 passed, 0 failed, 1 skipped"' >$@ && chmod +x $@
else
$(PYTHON_TEST): tests/python/build.mk $(DEPS)/python.installed | python $(TEST_PLUGINS) $(TEST_MODELS) \
		$(MINILM) $(EXAMPLE_FILES) $(TORCH_PACKAGES) $(BENCH) $(CUDA_DOUBLE)
	@printf '%s\n' '#!/bin/sh' 'export INFERMUX_TEST_BUILD="$(abspath $(BUILD))"' \
		'export PYTHONPATH="$(abspath $(BUILD))/python" PYTHONNOUSERSITE=1' \
		'exec "$(abspath $(TEST_PYTHON))" -m pytest -q -p no:cacheprovider "$${@:-$(CURDIR)/tests/python}"' \
		>$@ && chmod +x $@
endif

.PHONY: test-python
test-python: $(PYTHON_TEST)
	@$< tests/python $(PYTEST)
