# Each tests/*/test_*.c is a program, and so is each test_*.py in tests/python and tests/compat.
# TESTS=faults runs those whose path matches, and CORPUS=DIR adds the files that DIR/SOURCES.tsv
# lists. ONLY=PATTERN picks tests within them. JOBS programs run at a time: one more than the
# cores, since many mostly wait.
JOBS ?= $(shell nproc | awk '{ print $$1 < 4 ? $$1 + 1 : 4 }')
TEST_SOURCES := $(sort $(wildcard tests/*/test_*.c))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(TEST_SOURCES))
TEST_SUPPORT := $(BUILD)/objects/test-support.a
TEST_FLAGS = -Itests $(shell pkg-config --cflags fuse3)
TEST_LIBS = -Wl,--as-needed -lcmocka -lfuse3 $(SERVER_LIBS)
TEST_SCRIPTS := $(if $(SANITIZE),,tests/install.sh)
# Python is slow under the sanitizers, so there its tests run only when TESTS asks for them.
PYTHON_TESTS := $(sort $(wildcard tests/python/test_*.py)) $(sort $(wildcard tests/compat/test_*.py))
ifdef SANITIZE
PYTHON_TESTS := $(if $(TESTS),$(filter-out %/test_packaging.py,$(PYTHON_TESTS)))
PYTHON_PRELOAD = $(foreach library,libasan.so libstdc++.so,$(shell $(CC) -print-file-name=$(library)))
endif
chosen = $(strip $(foreach test,$(1),$(if $(findstring $(or $(TESTS),/),$(test)),$(test))))

.PHONY: test test-deps test-programs chaos soak test-kernels record-interface record-stored \
	record-checksums

$(BUILD)/objects/tests/%.o: ALL_CFLAGS += $(TEST_FLAGS)

$(TEST_SUPPORT): $(call objects,$(wildcard tests/support/*.c))
	$(call QUIET,AR) rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/tests/%: $(BUILD)/objects/tests/%.o $(TEST_SUPPORT) $(INTERNALS)
	@mkdir -p $(@D)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) $^ $(WRAPPED:%=-Wl,--wrap=%) $(TEST_LIBS) -o $@

$(BUILD)/tests/client/test_steady_state: WRAPPED = malloc calloc reallocarray aligned_alloc
$(BUILD)/tests/faults/faulty_server: WRAPPED = parser_take

$(BUILD)/tests/faults/faulty_plugin.so: $(BUILD)/objects/tests/faults/faulty_plugin.o
	@mkdir -p $(@D)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) -shared $^ -o $@

TEST_HELPERS := $(addprefix $(BUILD)/tests/faults/,faulty_server faulty_plugin.so chaos)

test-programs: all $(TEST_PROGRAMS) $(TEST_HELPERS)

# A prerequisite, since make expands a whole recipe before it runs any, and Python may be missing.
test-deps:
	@tools/deps test

# The tests of object storage run against SeaweedFS, and skip if it can't be had.
SEAWEEDFS := build/seaweedfs/bin/weed
WEED ?= $(or $(shell command -v weed),$(if $(shell command -v micromamba),$(abspath $(SEAWEEDFS))))

$(abspath $(SEAWEEDFS)):
	$(call QUIET,CONDA) micromamba create -q -y -p $(abspath $(@D)/..) --override-channels \
		-c conda-forge seaweedfs=4.18

# The environment comes first, so that it installs while the rest compiles.
test: test-deps
	@$(MAKE) $(SUBMAKE_FLAGS) $(if $(call chosen,$(PYTHON_TESTS)),$(VENV)/$(VENV_STAMP) \
		python-package) $(if $(findstring remote,$(call chosen,$(PYTHON_TESTS)))$(findstring media,$(call chosen,$(PYTHON_TESTS))),$(WEED)) all \
		$(TEST_HELPERS) $(call chosen,$(TEST_PROGRAMS))
	@BUILD=$(BUILD) CORPUS='$(CORPUS)' JOBS=$(JOBS) VENV=$(VENV) PRELOAD='$(PYTHON_PRELOAD)' WEED='$(WEED)' \
		tests/run $(call chosen,$(PYTHON_TESTS) $(TEST_SCRIPTS) $(TEST_PROGRAMS))

# These add to what tests/compat holds every later version to. See docs/compatibility.md.
record-interface: SCRIPT = record.py
record-stored: SCRIPT = store.py
record-checksums: SCRIPT = checksums.py
record-interface record-stored record-checksums: test-deps
	@$(MAKE) $(SUBMAKE_FLAGS) $(VENV)/$(VENV_STAMP) python-package all
	BUILD=$(BUILD) PYTHONPATH=$(abspath $(BUILD))/python $(VENV)/bin/python tests/compat/$(SCRIPT)

FAULTS ?= 1000
SEED ?= 1

chaos:
	@tools/deps test
	@$(MAKE) $(SUBMAKE_FLAGS) all $(BUILD)/tests/faults/chaos
	$(BUILD)/tests/faults/chaos $(FAULTS) $(SEED) off
	$(BUILD)/tests/faults/chaos $(FAULTS) $(SEED) auto

soak:
	@ROUNDS=10000 TEST_TIMEOUT=3600 $(MAKE) --no-print-directory test TESTS=test_churn

test-kernels:
	@tools/deps test kernels
	@$(MAKE) $(SUBMAKE_FLAGS) test-programs
	@BUILD=$(BUILD) tests/kernels/run $(KERNEL)
