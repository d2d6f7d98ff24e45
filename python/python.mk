# `make python` lays the package out in $(PACKAGE), with the command inside it. PYTHON only
# supplies the headers: the extension uses the stable ABI.
PYTHON ?= python3
PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PACKAGE := $(BUILD)/python/ringfeed
VENV := build/venv
WHEEL := build/wheel
PIP_INSTALL := -m pip --quiet --disable-pip-version-check install --only-binary :all: --no-compile

.PHONY: python python-package python-deps wheel test-environments

# After `all`, or with -j both would build the same files at once.
python: $(filter all,$(MAKECMDGOALS))
	@$(MAKE) $(SUBMAKE_FLAGS) python-package

# An environment's stamp is named for its interpreter, so that another PYTHON makes it anew.
VENV_STAMP = installed-$(firstword \
	$(shell $(PYTHON) -c 'import sys; print(sys.base_prefix, sys.version)' | cksum))

$(VENV)/installed-%: tests/python/requirements.txt tests/python/frameworks.txt \
		tests/python/install-torch tests/python/vision.txt
	$(call QUIET,VENV) $(PYTHON) -m venv --clear $(@D) && \
		$(@D)/bin/python $(PIP_INSTALL) -r $< && \
		tests/python/install-torch $(@D)/bin/python $(PIP_INSTALL) && \
		$(@D)/bin/python $(PIP_INSTALL) --no-deps --target $(@D)/vision -r $(word 4,$^) && \
		$(if $(filter none,$(TORCH)),,$(@D)/bin/python $(PIP_INSTALL) -r $(word 2,$^) &&) touch $@

$(WHEEL)/tools/installed-%: python/wheel-tools.txt
	$(call QUIET,VENV) $(PYTHON) -m venv --clear $(@D) && \
		$(@D)/bin/python $(PIP_INSTALL) -r $< && touch $@

# A prerequisite, since make expands a whole recipe before it runs any, and Python may be missing.
python-deps:
	@tools/deps python

# auditwheel copies in the libraries that the extension and the command need, and points both at them.
# Their licences ask that their notices go with them.
wheel: python-deps
	@$(MAKE) --no-print-directory $(WHEEL)/tools/$(VENV_STAMP)
	@rm -rf $(WHEEL)/bare $(WHEEL)/repaired
	RINGFEED_BUILD=$(WHEEL) $(WHEEL)/tools/bin/python -m pip --quiet --disable-pip-version-check \
		wheel --no-deps --no-build-isolation --wheel-dir $(WHEEL)/bare .
	PATH="$(abspath $(WHEEL))/tools/bin:$$PATH" auditwheel repair --wheel-dir $(WHEEL)/repaired \
		$(WHEEL)/bare/*.whl
	$(WHEEL)/tools/bin/abi3audit --strict $(WHEEL)/repaired/*.whl
	$(PYTHON) python/add_notices.py $(if $(NOTICES),--notices '$(NOTICES)') \
		$(WHEEL)/repaired/*.whl build/dist

# Slow, and it needs root and the network, so CI leaves it out.
test-environments: wheel
	@tools/deps environments
	tests/environments/run build/dist/$$(basename $(WHEEL)/repaired/*.whl) $(ONLY)

EXTENSION_OBJECTS := $(call objects,$(wildcard python/extension/*.c))
PACKAGE_FILES := $(patsubst python/ringfeed/%,$(PACKAGE)/%, \
	$(shell find python/ringfeed -name '*.py' -o -name '*.pyi' -o -name py.typed))

python-package: $(PACKAGE_FILES) $(PACKAGE)/ringfeed $(PACKAGE)/_core.abi3.so \
	$(PACKAGE).egg-info/entry_points.txt

# As pip would install them. Lightning finds its callback by these.
$(PACKAGE).egg-info/entry_points.txt: pyproject.toml
	@mkdir -p $(@D) && printf 'Metadata-Version: 2.1\nName: ringfeed\nVersion: $(VERSION)\n' > $(@D)/PKG-INFO
	@sed -n '/^\[project\.entry-points/,/^$$/ { s/project\.entry-points\.//; s/"//g; p; }' $< > $@

# Whatever is outside the stable ABI is undeclared, which older compilers only warn of.
$(EXTENSION_OBJECTS): ALL_CFLAGS += -isystem '$(PYTHON_INCLUDE)' -Werror=implicit-function-declaration

# Python would prefer an extension that was built for its own version.
$(PACKAGE)/_core.abi3.so: $(EXTENSION_OBJECTS) $(INTERNALS)
	@mkdir -p $(@D) && rm -f $(@D)/_core.*.so
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) -shared -Wl,--exclude-libs,ALL $^ $(LIBRARY_LIBS) -o $@

$(PACKAGE)/ringfeed: $(BUILD)/ringfeed
	@install -D $< $@

$(PACKAGE_FILES): $(PACKAGE)/%: python/ringfeed/%
	@install -D -m 644 $< $@
