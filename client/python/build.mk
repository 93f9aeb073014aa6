# make python: the importable package, in $(BUILD)/python, laid out as in a wheel.

TEST_PYTHON := $(DEPS)/python/bin/python

# The tests' interpreter brings its own headers, so they need none from the system.
ifndef PYTHON_FOR_BUILD
ifneq ($(filter test test-programs test-python,$(MAKECMDGOALS)),)
PYTHON_FOR_BUILD := $(TEST_PYTHON)
PYTHON_READY := $(DEPS)/python.installed
else
PYTHON_FOR_BUILD := $(VENV)/python
PYTHON_READY := $(DEPS)/test.installed
endif
endif

PINNED_DLPACK := $(DEPS)/dlpack
DLPACK_INCLUDE ?= $(PINNED_DLPACK)/include/dlpack
DLPACK_IS_PINNED := $(filter $(PINNED_DLPACK)/%,$(DLPACK_INCLUDE))
DLPACK_READY := $(if $(DLPACK_IS_PINNED),$(PINNED_DLPACK).installed)

PACKAGE := $(BUILD)/python/infermux
PACKAGE_SOURCES := $(wildcard $(addprefix client/python/infermux/,*.py *.pyi py.typed))
PACKAGE_FILES := $(PACKAGE_SOURCES:client/python/infermux/%=$(PACKAGE)/%)
EXTENSION := $(PACKAGE)/_native.abi3.so
EXTENSION_SOURCES := $(wildcard client/python/native/*.c)
EXTENSION_OBJECTS := $(call objects,$(EXTENSION_SOURCES))
EXTENSION_USERS := $(EXTENSION_OBJECTS) $(addprefix tidy/,$(EXTENSION_SOURCES))

# The shell asks, because the interpreter may not exist until the recipe runs.
python_folder = -isystem "$$('$(PYTHON_FOR_BUILD)' -c 'import numpy, sysconfig; print($(1))')"

$(EXTENSION_USERS): $(PYTHON_READY) $(DLPACK_READY)
$(EXTENSION_USERS): private SOURCE_FLAGS += $(call python_folder,sysconfig.get_path("include")) \
	$(call python_folder,numpy.get_include()) -isystem $(DLPACK_INCLUDE)

# Never unloaded, like libinfermux.so.
$(EXTENSION): private LDLIBS = -lm -Wl,--version-script,client/python/native/exports.map,-z,nodelete
$(EXTENSION): $(EXTENSION_OBJECTS) $(STATIC_LIBRARY) $(SHARED_ARCHIVE) client/python/native/exports.map
	$(link_shared_object)

$(PACKAGE_FILES): $(PACKAGE)/%: client/python/infermux/%
	@mkdir -p $(@D) && cp $< $@

$(PACKAGE)/bin $(PACKAGE)/lib:
	@mkdir -p $(@D) && ln -sfn ../../$(@F) $@

.PHONY: python
python: $(PACKAGE_FILES) $(EXTENSION) $(BUILD)/bin/infermuxd $(SHARED_LIBRARY) | $(PACKAGE)/bin $(PACKAGE)/lib
