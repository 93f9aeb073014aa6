# make test-ray, make test-haproxy: see docs/deployment.md.

# $(call test_deployment,INTERPRETER,NAME)
test_deployment = @PYTHONPATH=$(abspath $(BUILD))/python $(1) -m pytest -q -s \
	tests/packaging/deployment/test_$(2).py

.PHONY: test-ray test-haproxy
test-ray: python $(DEPS)/ray.installed
	$(call test_deployment,$(DEPS)/ray/bin/python,ray)

test-haproxy: all python $(TEST_MODELS) $(DEPS)/packaging.installed
	$(call test_deployment,$(VENV)/python,haproxy)
