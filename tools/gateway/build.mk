GATEWAY := $(BUILD)/bin/infermux-gateway

all: $(GATEWAY)

$(GATEWAY): LDLIBS = -lmicrohttpd -ljansson -lz -lm
$(GATEWAY): $(call objects,tools/gateway/*.c tools/gateway/protocol/*.c) $(BUILD)/obj/tools.a $(STATIC_LIBRARY) \
		$(SHARED_ARCHIVE)
	$(link_program)
