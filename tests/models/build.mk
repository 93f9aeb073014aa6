# What the Python examples serve. A failed download leaves no file, and the tests that need it are skipped.

EXAMPLE_FILES := $(addprefix $(BUILD)/tests/models/,tokenizer.json resnet18.onnx resnet18.txt)

$(DEPS)/models/tokenizer.json $(DEPS)/models/resnet18.safetensors:
	@$(PYTHON) tests/models/download.py $@

$(DEPS)/%.onnx $(DEPS)/%.txt: $(DEPS)/%.safetensors docs/examples/export_resnet.py \
		$(DEPS)/python.installed
	test ! -e $< || $(TEST_PYTHON) -W ignore docs/examples/export_resnet.py $< $(basename $<).onnx

$(EXAMPLE_FILES): $(BUILD)/tests/models/%: $(DEPS)/models/%
	@mkdir -p $(@D) && ln -sfr $< $@

# PyTorch packages take long to compile, so they are kept until their scripts change.

TORCH_PACKAGES := $(addprefix $(BUILD)/tests/models/,policy.pt2 resnet18.pt2)

$(DEPS)/models/resnet18.pt2: $(DEPS)/models/resnet18.safetensors
$(DEPS)/models/%.pt2: tests/models/torch_models.py client/python/infermux/_export.py $(DEPS)/python.installed \
		| $(PACKAGE_FILES) $(EXTENSION)
	@mkdir -p $(@D)
	PYTHONPATH=$(BUILD)/python $(TEST_PYTHON) -W ignore $< $@

$(TORCH_PACKAGES): $(BUILD)/tests/models/%: $(DEPS)/models/%
	@mkdir -p $(@D) && ln -sfr $< $@
