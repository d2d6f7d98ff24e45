# Holds the NEON kernels to the plain C: under qemu-user, or natively on arm64.
ifeq ($(shell uname -m),aarch64)
NEON_CC ?= $(CC)
else
NEON_CC ?= aarch64-linux-gnu-gcc
NEON_RUN ?= qemu-aarch64
endif

NEON_SOURCES := tests/simd/check_neon.c src/simd/filter.c \
	$(wildcard src/simd/resample*.c src/simd/jpeg*.c) \
	$(addprefix src/base/,dtype.c error.c text.c url.c vec.c)

.PHONY: test-neon

# The host's CFLAGS may not suit a cross compiler.
$(BUILD)/check_neon: $(NEON_SOURCES) $(wildcard src/base/*.h src/simd/*.h tests/simd/*.h)
	@mkdir -p $(@D)
	$(call QUIET,CC) $(NEON_CC) $(SOURCE_FLAGS) -Itests $(WARNINGS) -O2 -g -static \
		$(NEON_SOURCES) -lm -o $@

# The ops' loops are plain C that the compiler vectorises, so here whole builds are compared.
DIGEST_SOURCES := tests/simd/op_digests.c $(patsubst %,src/op/colour/%.c,blur colour hue) \
	src/op/lazy/warp.c $(addprefix src/base/,error.c text.c url.c vec.c)
DIGEST_plain = $(CC) -O1 -fno-tree-vectorize
DIGEST_host = $(CC) -O3
DIGEST_neon = $(NEON_CC) -O3 -static

$(BUILD)/digests-%: $(DIGEST_SOURCES) $(wildcard src/base/*.h src/simd/*.h src/op/*/*.h)
	@mkdir -p $(@D)
	$(call QUIET,CC) $(DIGEST_$*) $(SOURCE_FLAGS) $(SAME_FLOATS) -ffunction-sections \
		-fdata-sections -Wl,--gc-sections $(DIGEST_SOURCES) -lm -o $@.bin
	@$(if $(filter neon,$*),$(NEON_RUN)) $@.bin >$@.new && mv $@.new $@

test-neon:
	@tools/deps neon
	@$(MAKE) --no-print-directory $(addprefix $(BUILD)/,check_neon digests-plain digests-host digests-neon)
	@$(NEON_RUN) $(BUILD)/check_neon
	@diff --from-file $(addprefix $(BUILD)/digests-,plain host neon)
	@echo "ok    NEON and this processor's blur, warp and colours: the same bits as the plain C"
