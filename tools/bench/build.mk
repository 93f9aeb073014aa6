BENCH := $(BUILD)/bin/infermux-bench

all: $(BENCH) $(BUILD)/bench/ignore.so

$(BENCH): LDLIBS = -ljansson -lm
$(BENCH): $(call objects,tools/bench/*.c) $(BUILD)/obj/tools.a $(STATIC_LIBRARY) $(SHARED_ARCHIVE)
	$(link_program)

$(BUILD)/obj/tools/bench/python_caller.o: tools/bench/python_caller.py

$(BUILD)/bench/ignore.so: $(call objects,tools/bench/models/ignore.c)
	$(link_shared_object)

$(BUILD)/bench/%.onnx: tools/bench/models/make_bench_model.py $(DEPS)/test.installed
	@mkdir -p $(@D)
	$(VENV)/python $< $@

$(BUILD)/bench/minilm.onnx $(BUILD)/bench/resnet18.onnx: $(BUILD)/bench/%: $(DEPS)/models/%
	@mkdir -p $(@D) && ln -sfr $< $@

$(BUILD)/bench/silero.onnx: $(DEPS)/packaged.installed
	@mkdir -p $(@D) && ln -sfr $(DEPS)/venv/lib/python3*/site-packages/silero_vad/data/silero_vad.onnx $@

$(BUILD)/bench/sentences.json: tools/bench/models/make_sentences.py $(DEPS)/models/tokenizer.json \
		$(DEPS)/python.installed
	@mkdir -p $(@D)
	$(DEPS)/python/bin/python $< $(DEPS)/models/tokenizer.json $@

$(BUILD)/bench/crowd.yaml $(BUILD)/bench/silero.json: $(BUILD)/bench/%: tools/bench/models/%
	@mkdir -p $(@D) && cp $< $@

TRITON_BACKEND := $(BUILD)/bench/backends/lean/libtriton_lean.so

$(TRITON_BACKEND): $(call objects,tools/bench/triton_backend/*.c) $(SHARED_ARCHIVE)
	$(link_shared_object)

BENCH_MODELS := $(addprefix $(BUILD)/bench/,crowd.yaml sentences.json silero.json \
	$(addsuffix .onnx,relu minilm resnet18 silero mlp-64-256-256-8 mlp-128-512-512-16 mlp-256-1024-1024-32))
MATRIX = PYTHONPATH=tools/bench:$(BUILD)/python $(DEPS)/triton/bin/python -B -m matrix --build $(BUILD)

# The recipe takes ONLY and WITHOUT from the environment, where they need no quoting.
.PHONY: bench bench-page
bench: all python $(BENCH_MODELS) $(TRITON_BACKEND) $(DEPS)/triton.installed
	@$(MATRIX) measure --only "$$ONLY" --without $$WITHOUT $(REPEATS:%=--repeats %)

bench-page: python $(DEPS)/triton.installed
	@$(MATRIX) publish docs/performance.md
