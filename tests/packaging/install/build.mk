# make test-install [PYTEST='-k NAME']

.PHONY: test-install
test-install: $(DEPS)/packaging.installed
	@$(VENV)/python -m pytest -q -rs -p no:cacheprovider tests/packaging/install $(PYTEST)
