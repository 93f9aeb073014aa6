WITH_PYTHON ?= yes

DIST := $(BUILD)/dist
DIST_NAME := infermux-$(shell tools/package/version)-linux-$(shell uname -m)
PYTHON_IF_WANTED := $(if $(filter yes,$(WITH_PYTHON)),python)
MANIFEST := share/infermux/manifest

# Staged files are removed after use: those of `sudo make install` would get in the way.
STAGING = $(BUILD)/staging-$@
STAGED = $(STAGING)/$(DIST_NAME)

# $(call stage,FOLDER). Only the pinned libraries are bundled.
define stage
@rm -rf $(1)
@tools/package/stage $(BUILD) $(1)
@$(if $(filter $(PINNED),$(LIBRARIES)),tools/package/bundle-libraries $(PINNED) $(1))
endef

# $(call stage_python,FOLDER)
stage_python = @find -L $(BUILD)/python/infermux -maxdepth 1 -type f -exec install -D -m 644 -t $(1) {} +

# $(call stage_dlpack_licence,FOLDER). DLPack's header is compiled into the extension.
stage_dlpack_licence = @$(if $(DLPACK_IS_PINNED),umask 022 && mkdir -p $(1)/share/doc/infermux/licences && \
	cp -R --no-preserve=mode $(PINNED_DLPACK)/licences/dlpack-* $(1)/share/doc/infermux/licences)

# The package lies inside an installation, and reaches its programs through a link.
define stage_installation
$(call stage,$(STAGED))
$(if $(PYTHON_IF_WANTED),$(call stage_python,$(STAGED)/lib/infermux/python/infermux))
$(if $(PYTHON_IF_WANTED),$(call stage_dlpack_licence,$(STAGED)))
@$(if $(PYTHON_IF_WANTED),ln -s ../../../../bin $(STAGED)/lib/infermux/python/infermux/bin)
@cd $(STAGED) && install -m 644 /dev/null $(MANIFEST) && find * ! -type d | sort >$(MANIFEST)
endef

.PHONY: installable install uninstall dist wheel wheel-contents
installable: all $(PYTHON_IF_WANTED)

# The script takes PREFIX and DESTDIR from the environment, where they need no quoting.
install: installable
	$(stage_installation)
	@tools/package/install $(STAGED); status=$$?; rm -rf $(STAGING); exit $$status

uninstall:
	@tools/package/install

dist: installable
	$(stage_installation)
	@mkdir -p $(DIST)
	@tar -czf $(DIST)/$(DIST_NAME).tar.gz --owner=0 --group=0 --sort=name -C $(STAGING) $(DIST_NAME)
	@rm -rf $(STAGING)
	@echo "Wrote $(DIST)/$(DIST_NAME).tar.gz"

# pip builds from scratch, through wheel_hook.py, which asks for wheel-contents.
wheel: $(DEPS)/installer.installed
	$(VENV)/python -m pip wheel --no-deps --wheel-dir $(DIST) .

# In a wheel it is the installation that lies inside the package.
wheel-contents: all python
	$(call stage,$(BUILD)/wheel)
	$(call stage_python,$(BUILD)/wheel)
	$(call stage_dlpack_licence,$(BUILD)/wheel)
