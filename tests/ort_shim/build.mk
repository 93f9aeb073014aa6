# Beside the plugins, so that it travels with them.
ORT_SHIM := $(BUILD)/tests/plugins/ort_shim.so

$(ORT_SHIM): $(call objects,tests/ort_shim/*.c) $(SHARED_ARCHIVE)
	$(link_shared_object)

SYSTEM_TEST_NEEDS += $(ORT_SHIM)
