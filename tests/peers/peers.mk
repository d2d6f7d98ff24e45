# Reads what other projects' own writers write, and has their readers read what ringfeed writes.
# They need Python 3.11 and about 10 GB, in PEERS. ONLY=EXPRESSION picks tests, as pytest's -k does.
# CORPUS=DIR adds the tests of models on real photos, which download a ResNet-18 and DETR.
# The tests of speech download whisper-tiny. The comparisons with torchvision that need no model
# are in tests/python/test_vision_*.py.
PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ringfeed-peers
PEERS_PYTHON ?= python3
MXNET_TESTS := tests/peers/test_mxnet.py tests/peers/test_gluon.py
TRAINER_TESTS := tests/peers/test_trainers.py
MEDIA_TESTS := tests/peers/test_whisper.py
OTHER_PEER_TESTS = $(filter-out $(MXNET_TESTS) $(TRAINER_TESTS) $(MEDIA_TESTS),$(wildcard tests/peers/test_*.py))

# pytest exits with 5 when ONLY leaves it nothing to run.
run_peers = BUILD=$(BUILD) CORPUS='$(CORPUS)' PYTHONPYCACHEPREFIX=$(PEERS)/bytecode \
	PYTHONPATH=$(abspath $(BUILD))/python:$(abspath tests/python) \
	$(PEERS)/$(1)/bin/python -m pytest -q -p no:cacheprovider --disable-warnings \
	$(if $(ONLY),-k '$(ONLY)') $(2) $(if $(ONLY),|| [ $$? = 5 ])

.PHONY: test-peers

$(PEERS)/%/installed: tests/peers/%.txt
	@tools/deps lint
	$(PEERS_PYTHON) -m venv $(@D)
	$(@D)/bin/pip --quiet --disable-pip-version-check install --no-compile -r $<
	@touch $@

test-peers: $(patsubst %,$(PEERS)/%/installed,mxnet trainers media current)
	@tools/deps media
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@$(MAKE) $(SUBMAKE_FLAGS) python PYTHON=$(PEERS)/current/bin/python
	@status=0; \
	$(call run_peers,mxnet,$(MXNET_TESTS)) || status=1; \
	$(call run_peers,trainers,$(TRAINER_TESTS)) || status=1; \
	$(call run_peers,media,$(MEDIA_TESTS)) || status=1; \
	$(call run_peers,current,$(OTHER_PEER_TESTS)) || status=1; \
	exit $$status
