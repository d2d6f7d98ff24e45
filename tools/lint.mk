# The linters come from PyPI at one version, so that every machine agrees.
LINTERS := build/linters
C_FILES = $(shell find bpf examples include python src tests tools -name '*.[ch]')
PYTHON_FILES = setup.py $(shell find examples python tests tools -name '*.py' -o -name '*.pyi')
TIDY_STAMPS = $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

.PHONY: lint format tidy

$(LINTERS)/installed: tools/linters.txt
	@tools/deps lint
	python3 -m venv --clear $(LINTERS)
	$(LINTERS)/bin/pip --quiet --disable-pip-version-check install --only-binary :all: \
		--no-compile -r $<
	@touch $@

format: $(LINTERS)/installed
	@$(LINTERS)/bin/clang-format -i $(C_FILES)
	@$(LINTERS)/bin/ruff format --quiet $(PYTHON_FILES)

lint: $(LINTERS)/installed
	@$(LINTERS)/bin/clang-format --dry-run --Werror $(C_FILES)
	@$(LINTERS)/bin/ruff format --quiet --check $(PYTHON_FILES)
	@$(LINTERS)/bin/ruff check --quiet $(PYTHON_FILES)
	@$(LINTERS)/bin/mypy --no-error-summary
	@tools/check-layers
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going tidy

tidy: $(TIDY_STAMPS)

TIDY_FLAGS = $(SOURCE_FLAGS) $(WARNINGS) $(patsubst -I/%,-isystem/%,$(TEST_FLAGS))
# At the default of 225,000 nodes for each function, the analyzer takes nearly half of CI's time.
TIDY_FLAGS += -Xclang -analyzer-config -Xclang max-nodes=15000
$(BUILD)/tidy/tests/%.ok: TIDY_FLAGS += -Xclang -analyzer-config -Xclang max-nodes=4000
$(BUILD)/tidy/python/%.ok: TIDY_FLAGS += -isystem '$(PYTHON_INCLUDE)'
$(BUILD)/tidy/bpf/%.ok: TIDY_FLAGS = $(BPF_FLAGS)

$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy $(LINTERS)/installed | $(GENERATED)
	@mkdir -p $(@D)
	$(call QUIET,TIDY) $(LINTERS)/bin/clang-tidy --quiet $< -- $(TIDY_FLAGS) && touch $@
