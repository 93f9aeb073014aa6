# make test-install [PYTEST='-k NAME']

.PHONY: test-install
test-install: $(DEPS)/packaging.installed
	@$(VENV)/python -m pytest -q tests/packaging/install $(PYTEST)
