# Runs each target for SECONDS, or those that ONLY lists; -j runs several at once. CORPUS=DIR adds
# the files under DIR to the seeds. Corpora and findings are kept in build/fuzz/TARGET.
SECONDS ?= 300
FUZZ_TARGETS := recordio tfrecord tar npy idx tokens mds csv jsonl lines list unpack index parquet \
	arrow options images audio video server client view
FUZZ_BUILD := build/fuzz
FUZZ_SANITIZERS := -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all \
	-fno-omit-frame-pointer

.PHONY: fuzz fuzz-program

$(BUILD)/fuzzer: WRAPPED = parser_take file_open_or_folder fork locate_server file_list_check \
	memfd_size_limit openat process_open validators_settle scanner_peek server_spawn \
	strings_add ZSTD_DCtx_setParameter decompress writer_add_list writer_add_null
$(BUILD)/fuzzer: $(call objects,$(wildcard tests/fuzz/*.c)) $(INTERNALS)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) -fsanitize=fuzzer $^ $(WRAPPED:%=-Wl,--wrap=%) \
		$(SERVER_LIBS) -o $@

fuzz-program:
	@tools/deps fuzz python
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(FUZZ_BUILD) CC=$(CLANG) SANITIZERS='$(FUZZ_SANITIZERS)' \
		TEST_FLAGS=-Itests $(FUZZ_BUILD)/fuzzer $(FUZZ_BUILD)/ringfeed
	@python3 tests/fuzz/seeds.py $(FUZZ_BUILD)
	@$(MAKE) $(SUBMAKE_FLAGS) $(VENV)/$(VENV_STAMP)
	@$(VENV)/bin/python tests/fuzz/columnar_seeds.py $(FUZZ_BUILD)
	@PYTHONPATH=tests/python $(VENV)/bin/python -B tests/fuzz/media_seeds.py $(FUZZ_BUILD)

fuzz: $(addprefix fuzz/,$(or $(ONLY),$(FUZZ_TARGETS)))

$(FUZZ_TARGETS:%=fuzz/%): fuzz/%: fuzz-program
	@tests/fuzz/run $* $(SECONDS) $(CORPUS)
