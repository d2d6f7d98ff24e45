# Holds the NEON kernels to the plain C: under qemu-user, or natively on arm64.
ifeq ($(shell uname -m),aarch64)
NEON_CC ?= $(CC)
else
NEON_CC ?= aarch64-linux-gnu-gcc
NEON_RUN ?= qemu-aarch64
endif

NEON_SOURCES := tests/simd/check_neon.c src/simd/filter.c \
	$(wildcard src/simd/resample*.c src/simd/jpeg*.c) \
	$(addprefix src/base/,dtype.c error.c text.c vec.c)

.PHONY: test-neon

# The host's CFLAGS may not suit a cross compiler.
$(BUILD)/check_neon: $(NEON_SOURCES) $(wildcard src/base/*.h src/simd/*.h tests/simd/*.h)
	@mkdir -p $(@D)
	$(call QUIET,CC) $(NEON_CC) $(SOURCE_FLAGS) -Itests $(WARNINGS) -O2 -g -static \
		$(NEON_SOURCES) -lm -o $@

test-neon:
	@tools/deps neon
	@$(MAKE) --no-print-directory $(BUILD)/check_neon
	@$(NEON_RUN) $(BUILD)/check_neon
