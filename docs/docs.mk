# `make docs` builds the manual as a site. It reads the Python sources, and compiles nothing.
DOCS_VENV := build/docs-venv

.PHONY: docs

$(DOCS_VENV)/installed: docs/requirements.txt
	@tools/deps python
	$(call QUIET,VENV) $(PYTHON) -m venv --clear $(@D) && \
		$(@D)/bin/python $(PIP_INSTALL) -r $< && touch $@

# Not --quiet, which would hide from --strict the warnings that it fails on.
docs: $(DOCS_VENV)/installed
	NO_MKDOCS_2_WARNING=1 $(DOCS_VENV)/bin/python -B -m mkdocs build --strict
