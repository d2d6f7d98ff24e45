# Races ringfeed against other loaders, in the environments of tests/peers. PHOTOS is a folder of
# real JPEGs. WORKLOADS and ONLY pick workloads and peers, ROUNDS and TURN_SECONDS set the length,
# and SCALE multiplies the datasets' sizes.
PEER_ENVIRONMENTS := current dali grain ffcv mxnet tables
PEER_RESULTS := $(BUILD)/peers
RUN_PEERS = PYTHONPYCACHEPREFIX=$(PEERS)/bytecode $(RUN_BENCH)

.PHONY: bench-peers bench-remote bench-recipes bench-media bench-chart

# A peer that doesn't install is listed in the report, and the others still run.
bench-peers: bench-package
	@tools/deps bench-peers
	@mkdir -p $(PEERS)
	@for each in $(PEER_ENVIRONMENTS); do \
		echo "  PEER   $$each"; \
		$(MAKE) --silent $(PEERS)/$$each/installed >$(PEERS)/$$each.log 2>&1 || true; \
	done
	@$(RUN_PEERS) tools/bench/peers/driver.py $(BENCH_ARGUMENTS) --peers $(PEERS) \
		--results $(PEER_RESULTS) $(if $(WORKLOADS),--workloads $(WORKLOADS)) \
		$(if $(ONLY),--only $(ONLY)) $(if $(SCALE),--scale $(SCALE))

# An epoch from SeaweedFS, against the loaders that stream. TURN_SECONDS is when a turn counts as hung.
bench-remote: $(PEERS)/current/installed $(WEED)
	$(if $(PHOTOS),,$(error Give a folder of JPEGs: make bench-remote PHOTOS=DIR))
	@$(MAKE) $(SUBMAKE_FLAGS) python PYTHON=$(PEERS)/current/bin/python
	@WEED='$(WEED)' PYTHONPYCACHEPREFIX=$(PEERS)/bytecode \
		PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tools/bench):$(abspath tests/python) \
		$(PEERS)/current/bin/python tools/bench/peers/remote.py $(BENCH_ARGUMENTS)

RUN_RECIPES = PYTHONPYCACHEPREFIX=$(PEERS)/bytecode \
	PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tools/bench) \
	$(PEERS)/$(1)/bin/python tools/bench/peers/recipes.py $(BENCH_ARGUMENTS) --peers $(PEERS) \
	--workloads $(or $(WORKLOADS),$(2)) $(if $(ONLY),--only $(ONLY))

# DeiT's, DINOv2's, detection's and segmentation's recipes, against torchvision, albumentations and DALI.
bench-recipes: $(PEERS)/current/installed $(PEERS)/dali/installed
	$(if $(PHOTOS),,$(error Give a folder of JPEGs: make bench-recipes PHOTOS=DIR))
	@$(MAKE) $(SUBMAKE_FLAGS) python PYTHON=$(PEERS)/current/bin/python
	@$(call RUN_RECIPES,current,deit dinov2 detection segmentation)

# FLAC to log-mel and H.264 clips, against soundfile, torchcodec, Lhotse and SPDL.
bench-media: $(PEERS)/media/installed
	$(if $(PHOTOS),,$(error Give a folder of JPEGs: make bench-media PHOTOS=DIR))
	@tools/deps media
	@$(MAKE) $(SUBMAKE_FLAGS) python PYTHON=$(PEERS)/media/bin/python
	@$(call RUN_RECIPES,media,speech clips)

# The README's chart, from the last run.
bench-chart:
	$(RUN_PEERS) tools/bench/peers/chart.py $(PEER_RESULTS) docs/peers.svg
