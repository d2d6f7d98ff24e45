# Where the benchmark keeps its 3 GB of records while it runs. It must be on the disk to measure.
BENCH_DIR ?= $(BUILD)

.PHONY: bench

$(BUILD)/ringfeed-bench: $(call objects,$(wildcard tools/bench/*.c)) $(INTERNALS)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) $^ $(SERVER_LIBS) -o $@

bench:
	@tools/deps bench
	@$(MAKE) $(SUBMAKE_FLAGS) all $(BUILD)/ringfeed-bench
	DOCUMENTS='$(DOCUMENTS)' $(BUILD)/ringfeed-bench $(BENCH_DIR) $(BENCH)

# ROUNDS and TURN_SECONDS set the length of the benchmarks that run in this interpreter.
BENCH_PYTHON ?= $(VENV)/bin/python
RUN_BENCH = PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tools/bench) $(BENCH_PYTHON)
BENCH_ARGUMENTS = $(BENCH_DIR) $(if $(PHOTOS),--photos '$(PHOTOS)') \
	$(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(TURN_SECONDS),--seconds $(TURN_SECONDS))

.PHONY: bench-package bench-python bench-drop-in bench-sharing bench-scaling bench-decoding

bench-package:
	@tools/deps python demo
	@$(if $(filter file,$(origin BENCH_PYTHON)),$(MAKE) $(SUBMAKE_FLAGS) $(VENV)/$(VENV_STAMP))
	@$(MAKE) $(SUBMAKE_FLAGS) python PYTHON='$(BENCH_PYTHON)'

# The drop-in's delays against those of torch's own loader. Its rates are in bench-peers.
bench-drop-in: bench-package
	@$(RUN_BENCH) tools/bench/drop_in_delays.py $(if $(ROUNDS),--rounds $(ROUNDS))

# Four consumers of a shared server against one.
bench-sharing: bench-package
	$(if $(PHOTOS),,$(error Give a folder of JPEGs: make bench-sharing PHOTOS=DIR))
	@$(RUN_BENCH) tools/bench/sharing.py $(BENCH_ARGUMENTS)

$(BUILD)/crop-decode: $(call objects,tools/bench/peers/crop_decode.c)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) $^ -ljpeg -lm -pthread -o $@

# The image pipeline against libjpeg-turbo's decoding alone.
bench-decoding: bench-package
	$(if $(PHOTOS),,$(error Give a folder of JPEGs: make bench-decoding PHOTOS=DIR))
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/crop-decode
	@$(RUN_BENCH) tools/bench/decoding.py $(BENCH_ARGUMENTS) $(BUILD)/crop-decode

# The server's cost for a batch, with up to 64 workers.
bench-scaling: bench-package
	@$(RUN_BENCH) tools/bench/scaling.py $(BENCH_ARGUMENTS)

# Python against C. PHOTOS adds a folder of JPEGs.
bench-python: bench-package
	@$(RUN_BENCH) tools/bench/python_against_c.py $(BENCH_ARGUMENTS) \
		$(if $(WORKLOADS),--workloads $(WORKLOADS)) $(if $(OUTPUT),--output $(OUTPUT))
