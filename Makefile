# make [all|demo|gpu-runtime|test|test-gpu|checks|bench|install|uninstall|dist|wheel|lint|check-aarch64|clean]
#   SANITIZE=address,undefined or SANITIZE=thread builds with sanitizers, in a folder of its own.
#   LIBRARIES=PREFIX uses the libraries already installed there instead of the pinned ones: see docs/install.md.

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
DEPS ?= .deps
PYTHON ?= python3
# Sanitizers need only line numbers, and their code takes twice as long to compile at -O2.
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
# Without cached bytecode, each import of PyTorch takes three times as long.
unexport PYTHONDONTWRITEBYTECODE
MAKEFLAGS += --no-builtin-rules $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))

# Dependencies

VENV := $(DEPS)/venv/bin
PINS := tools/setup/dependencies.txt

# A group's lines. They do not depend on the whole file, so that a change to another group causes no rebuild.
$(DEPS)/%.pins:
	@mkdir -p $(@D) && grep '^$* ' $(PINS) >$@

CHANGED_PINS := $(shell for file in $(wildcard $(DEPS)/*.pins); do \
	grep "^$$(basename $$file .pins) " $(PINS) | cmp -s - $$file || echo $$file; done)
.PHONY: changed-pins
$(CHANGED_PINS): changed-pins

$(DEPS)/installer.installed: $(DEPS)/installer.pins
	@$(PYTHON) tools/setup/check_python.py venv
	$(PYTHON) -m venv $(DEPS)/venv
	$(VENV)/python tools/setup/install.py $(DEPS) installer
	@touch $@

# Groups share the virtual environment, so they take turns.
$(DEPS)/%.installed: $(DEPS)/%.pins $(DEPS)/installer.installed
	flock $(DEPS) $(VENV)/python tools/setup/install.py $(DEPS) $*
	@touch $@

# The pinned libraries are for x86-64, but their headers for CUDA and ONNX Runtime suit every machine. Both are
# loaded on demand, so a build with new headers runs with the system's older releases.
PINNED := $(DEPS)/libraries
LIBRARIES ?= $(if $(filter x86_64,$(shell uname -m)),$(PINNED),/usr/local)
LIBRARIES := $(LIBRARIES)
CUDA_INCLUDE ?= $(PINNED)/targets/x86_64-linux/include
ORT_INCLUDE ?= $(PINNED)/include/onnxruntime/core/session
LIBRARIES_READY := $(if $(filter $(PINNED)%,$(LIBRARIES) $(CUDA_INCLUDE) $(ORT_INCLUDE)),$(PINNED).installed)

# Compiling and linking

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla $(if $(CI),-Werror)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
SOURCE_FLAGS = -std=gnu11 -D_GNU_SOURCE -I. -I$(BUILD)/include -isystem $(BUILD)/generated \
	$(addprefix -isystem ,$(ORT_INCLUDE) $(CUDA_INCLUDE) $(LIBRARIES)/include) $(CPPFLAGS)
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) $(CFLAGS) $(SANITIZER_FLAGS) -fPIC -fno-semantic-interposition -pthread
LINK = $(CC) $(CFLAGS) $(SANITIZER_FLAGS) -pthread $(LDFLAGS) -o $@ $(filter %.o %.a,$^)
# Parts of libc that were libraries of their own before glibc 2.34.
LIBC_PARTS := -ldl -lrt

# Programs lie one folder deep and find other projects' libraries here: a link in the build folder, and a folder
# of copies once installed. An RPATH, unlike a RUNPATH, also serves dlopen and the libraries' own dependencies.
PRIVATE_LIBRARIES := lib/infermux/libraries
# A link that only `make gpu-runtime` makes.
GPU_LIBRARIES := lib/infermux/gpu
RPATH = $$ORIGIN/../$(GPU_LIBRARIES):$$ORIGIN/../$(PRIVATE_LIBRARIES)$(if $(filter $(BUILD)/bin/%,$@),,:$$ORIGIN/../lib)
SEARCH_LIBRARIES = -L$(LIBRARIES)/lib -Wl,--disable-new-dtags,-rpath,'$(RPATH)'

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))

PUBLIC_HEADERS := $(BUILD)/include/infermux.h $(BUILD)/include/infermux_backend.h
PROTO := broker/backends/onnx/proof/onnx
PROTO_OBJECT := $(BUILD)/obj/$(PROTO).pb-c.o
HEADERS := $(PUBLIC_HEADERS) $(BUILD)/generated/$(PROTO).pb-c.h

$(BUILD)/obj/%.o: %.c $(LIBRARIES_READY) | $(HEADERS)
	@mkdir -p $(@D)
	@echo "  CC    $<"
	@$(COMPILE) -MMD -MP -c -o $@ $<

# A program lists its objects and archives as prerequisites, and any other libraries in LDLIBS.
define link_program
@mkdir -p $(@D) $(BUILD)/$(dir $(PRIVATE_LIBRARIES))
@ln -sfnr $(LIBRARIES)/lib $(BUILD)/$(PRIVATE_LIBRARIES)
@echo "  LINK  $@"
@$(LINK) $(SEARCH_LIBRARIES) $(LDLIBS) $(LIBC_PARTS)
endef

define link_shared_object
@mkdir -p $(@D)
@echo "  LINK  $@"
@$(LINK) -shared $(LDLIBS) $(LIBC_PARTS)
endef

define archive
@mkdir -p $(@D)
@rm -f $@ && $(AR) rcs $@ $^
endef

# Each public header stands alone, with the types that the two share written into it.
$(BUILD)/include/infermux.h: client/infermux.h
$(BUILD)/include/infermux_backend.h: shared/abi/infermux_backend.h
$(PUBLIC_HEADERS): shared/abi/public_types.h
	@mkdir -p $(@D)
	@sed -e '\|#include "$<"|{r $<' -e 'd}' $(filter-out $<,$^) >$@

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto $(LIBRARIES_READY)
	@mkdir -p $(@D)
	@PATH='$(abspath $(LIBRARIES))/bin':"$$PATH" protoc --c_out=$(BUILD)/generated $<

$(PROTO_OBJECT): $(BUILD)/generated/$(PROTO).pb-c.c
	@mkdir -p $(@D)
	@$(COMPILE) -c -o $@ $<

SHARED_ARCHIVE := $(BUILD)/obj/shared.a
BROKER_ARCHIVE := $(BUILD)/obj/broker.a
BROKER_LIBS := -lnng -lyaml -ljansson -lzip -lcrypto -lprotobuf-c -lm

$(SHARED_ARCHIVE): $(call objects,shared/*/*.c)
	$(archive)

$(BROKER_ARCHIVE): $(filter-out %/main.o,$(call objects,$(shell find broker -name '*.c'))) $(PROTO_OBJECT)
	$(archive)

$(BUILD)/bin/infermuxd: LDLIBS = $(BROKER_LIBS)
$(BUILD)/bin/infermuxd: $(BUILD)/obj/broker/main.o $(BROKER_ARCHIVE) $(SHARED_ARCHIVE)
	$(link_program)

STATIC_LIBRARY := $(BUILD)/lib/libinfermux.a
SHARED_LIBRARY := $(BUILD)/lib/libinfermux.so

# One object in which only imux_* is global, so that our internal names cannot clash with a program's.
$(BUILD)/obj/libinfermux.o: $(call objects,client/*.c) $(SHARED_ARCHIVE)
	@$(CC) -r -nostdlib -o $@ $^
	@$(or $(OBJCOPY),objcopy) --wildcard --keep-global-symbol='imux_*' $@

$(STATIC_LIBRARY): $(BUILD)/obj/libinfermux.o
	$(archive)

# Never unloaded, because its fork handlers cannot be taken back.
$(SHARED_LIBRARY).0: LDLIBS = -Wl,-soname,$(@F),--version-script,client/libinfermux.map,-z,nodelete
$(SHARED_LIBRARY).0: $(BUILD)/obj/libinfermux.o client/libinfermux.map
	$(link_shared_object)

$(SHARED_LIBRARY): $(SHARED_LIBRARY).0
	@ln -sf $(<F) $@

.PHONY: all clean lint check-aarch64 portable-objects
all: $(BUILD)/bin/infermuxd $(STATIC_LIBRARY) $(SHARED_LIBRARY) $(HEADERS)

# The fixtures come before the tests that name them as prerequisites.
include $(wildcard client/python/build.mk tools/*/build.mk docs/examples/build.mk tests/build.mk \
	tests/fixtures/*/build.mk tests/*/build.mk tests/packaging/*/build.mk tests/stress/*/build.mk)

# Checks

# Build files add to CI_CHECKS what CI runs beside the tests.
.PHONY: checks
checks: $(CI_CHECKS)

.PHONY: python-headers
$(EXTENSION_OBJECTS): | python-headers
python-headers: $(PYTHON_READY)
	@'$(PYTHON_FOR_BUILD)' tools/setup/check_python.py headers

C_FILES = $(shell find broker client shared tests tools docs -name '*.[ch]')

lint: $(addprefix tidy/,$(filter %.c,$(C_FILES))) $(DEPS)/lint.installed $(DEPS)/test.installed
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) tools/lint/check_includes.py $(C_FILES)
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy $(shell find client tools -name '*.py')

tidy/%: $(LIBRARIES_READY) $(HEADERS)
	@clang-tidy --quiet $* -- $(SOURCE_FLAGS) 2>/dev/null

# It only compiles, since linking would need the libraries for Arm as well.
check-aarch64: $(DEPS)/aarch64.installed $(LIBRARIES_READY)
	@$(MAKE) --no-print-directory portable-objects CI=1 BUILD=$(BUILD)/aarch64 \
		CC=$(DEPS)/aarch64/bin/aarch64-conda-linux-gnu-gcc

portable-objects: $(call objects,$(filter-out client/python/% tests/% docs/%,$(filter %.c,$(C_FILES))))

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
