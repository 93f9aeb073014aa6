CTL := $(BUILD)/bin/infermuxctl
COMPLETIONS := $(addprefix $(BUILD)/share/,bash-completion/completions/infermuxctl zsh/site-functions/_infermuxctl \
	fish/vendor_completions.d/infermuxctl.fish)

all: $(CTL) $(COMPLETIONS)

$(CTL): LDLIBS = -ljansson -lncursesw $(if $(wildcard $(LIBRARIES)/lib/libtinfow.*),-ltinfow,-ltinfo) -lm
$(CTL): $(call objects,tools/ctl/*.c) $(BUILD)/obj/tools.a $(STATIC_LIBRARY) $(SHARED_ARCHIVE)
	$(link_program)

$(BUILD)/obj/tools/ctl/completion.o: $(wildcard tools/ctl/completions/*)

$(word 1,$(COMPLETIONS)): tools/ctl/completions/bash
$(word 2,$(COMPLETIONS)): tools/ctl/completions/zsh
$(word 3,$(COMPLETIONS)): tools/ctl/completions/fish
$(COMPLETIONS):
	@install -D -m 644 $< $@
