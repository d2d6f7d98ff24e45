PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
COMPLETIONDIR ?= $(PREFIX)/share/bash-completion/completions

CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/^.define RF_VERSION "\(.*\)"/\1/p' include/ringfeed.h)
SONAME := libringfeed.so.0

# conda's compilers export BUILD, as the name of a platform.
ifeq ($(BUILD),$(CONDA_TOOLCHAIN_BUILD))
undefine BUILD
endif

# SANITIZE=1 builds with ASan and UBSan, in a folder of its own.
ifdef SANITIZE
BUILD ?= build/sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
BUILD ?= build

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef \
	-Wno-unused-parameter -Wno-missing-field-initializers $(if $(WERROR),-Werror)
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -Iinclude -Isrc -Itools -Ibpf -isystem $(BUILD)/generated
ALL_CFLAGS = $(SOURCE_FLAGS) -fPIC -fvisibility=hidden -pthread $(WARNINGS) $(SANITIZERS) \
	$(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = $(SANITIZERS) $(CFLAGS) $(LDFLAGS)

.DEFAULT_GOAL := all
include bpf/bpf.mk

# The trainer's process needs neither the server nor libbpf.
LIBRARY_LIBS := -luring -lzstd -lsnappy -llz4 -lbrotlidec -ljson-c -ljpeg -lpng -lwebp -lz -lm -ldl -pthread
# What those need in turn, when they are linked statically.
STATIC_LIBS := $(LIBRARY_LIBS) -lbrotlicommon -lstdc++ -lm
SERVER_LIBS := $(BPF_LIBS) $(LIBRARY_LIBS)

objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
SERVER_SOURCES := $(wildcard src/watch/*.c src/fetch/*.c src/server/*.c src/share/*.c) $(addprefix src/worker/,worker.c crash.c zygote.c external.c numa.c)
LIBRARY_SOURCES := $(filter-out $(SERVER_SOURCES),$(wildcard src/*/*.c src/*/*/*.c))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES))
COMMAND_OBJECTS := $(call objects,$(wildcard tools/cli/*.c tools/cli/*/*.c))
INTERNALS := $(BUILD)/objects/internals.a
GENERATED := $(addprefix $(BUILD)/generated/,libraries.h paths.h has_probes.h) $(BPF_GENERATED)

QUIET = $(if $(V),,@printf '  %-6s %s\n' $(1) $@;)
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: all install uninstall manual demo clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/ringfeed $(BUILD)/libringfeed.so $(BUILD)/libringfeed.a $(BUILD)/train_mnist \
	$(BUILD)/solarize.so

$(BUILD)/objects/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(call QUIET,CC) $(CC) $(ALL_CFLAGS) -MD -MP -c $< -o $@

$(INTERNALS): $(LIBRARY_OBJECTS) $(call objects,$(filter-out $(BPF_UNUSED),$(SERVER_SOURCES)))
	$(call QUIET,AR) rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/ringfeed: $(COMMAND_OBJECTS) $(INTERNALS)
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) $^ $(SERVER_LIBS) -o $@

$(BUILD)/libringfeed.so.$(VERSION): $(LIBRARY_OBJECTS) src/libringfeed.map
	$(call QUIET,LINK) $(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(SONAME),--no-undefined \
		-Wl,--version-script=src/libringfeed.map $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $@

$(BUILD)/libringfeed.so: $(BUILD)/libringfeed.so.$(VERSION)
	@ln -sf $(<F) $(BUILD)/$(SONAME) && ln -sf $(SONAME) $@

# One object with only the rf_ symbols global, so that internal names can't clash with a trainer's.
$(BUILD)/libringfeed.a: $(LIBRARY_OBJECTS)
	$(call QUIET,AR) $(LD) -r $^ -o $(BUILD)/objects/ringfeed.o && \
		$(OBJCOPY) --localize-hidden $(BUILD)/objects/ringfeed.o && \
		rm -f $@ && $(AR) rcs $@ $(BUILD)/objects/ringfeed.o

$(BUILD)/train_mnist: examples/train_mnist.c $(BUILD)/libringfeed.so
	$(call QUIET,CC) $(CC) -std=c11 -Iinclude $(WARNINGS) $(ALL_LDFLAGS) $< \
		-L$(BUILD) -Wl,-rpath,'$$ORIGIN' -lringfeed -lm -o $@

$(BUILD)/solarize.so: examples/solarize_plugin.c $(wildcard include/*.h)
	$(call QUIET,CC) $(CC) -std=c11 -shared -fPIC -Iinclude $(WARNINGS) $(ALL_LDFLAGS) $< -o $@

from_libdir = $(shell realpath -ms --relative-to='$(LIBDIR)' '$(1)')

# Rewritten only when the prefix changes, so that only then is anything rebuilt.
$(BUILD)/generated/paths.h: FORCE
	@mkdir -p $(@D)
	@printf '#define BINDIR "%s"\n#define BINDIR_FROM_LIBDIR "%s"\n' \
		'$(BINDIR)' '$(call from_libdir,$(BINDIR))' > $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@
.PHONY: FORCE

# Likewise, so that a library which is installed later gets used.
$(BUILD)/generated/libraries.h: FORCE
	@mkdir -p $(@D)
	@tools/find-libraries $(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) > $@.$$$$ && \
		{ cmp -s $@.$$$$ $@ && rm $@.$$$$ || mv $@.$$$$ $@; }

AUGMENT_SOURCES := $(patsubst %,src/op/%.c,$(addprefix colour/,blur colour color_jitter hue levels) \
	$(addprefix augment/,augment mixing rand_augment timm_rand_augment) \
	$(addprefix geometry/,rotate scaling) $(addprefix lazy/,masks objects warp) \
	$(addprefix audio/,fft mel_frames render spec_augment))

# Fusing a multiply with an add would give other pixels on arm64 than on x86-64, and heeding
# floating-point traps would leave branches in the loops.
SAME_FLOATS := -ffp-contract=off -fno-trapping-math
$(call objects,$(AUGMENT_SOURCES)): ALL_CFLAGS += $(SAME_FLOATS)

# At -O2 gcc vectorises no loop whose length it cannot foresee.
$(call objects,$(addprefix src/batch/,padding.c model_inputs.c) src/simd/convert.c \
	src/simd/shrink.c src/simd/jpeg_plain.c src/codec/jpeg/planes.c src/io/widen.c \
	src/codec/audio/window.c $(AUGMENT_SOURCES)): \
	ALL_CFLAGS += $(if $(filter -O2,$(CFLAGS)),-O3)

$(call objects,src/base/os/locate.c): $(BUILD)/generated/paths.h
$(call objects,$(patsubst %,src/codec/%.c,avif gif tiff) src/base/os/library.c \
	$(wildcard src/fetch/*.c src/codec/media/*.c src/codec/audio/*.c src/codec/video/*.c) \
	tests/codec/test_libraries.c): $(BUILD)/generated/libraries.h

LIBRARY_PAGES := $(wildcard man/*.3)
# A page is also installed under each function that its NAME section lists.
names_in = $(shell sed -n '/^\.SH NAME/ { n; s/ \\- .*//; s/,//g; p; }' $(1))
aliases_of = $(filter-out $(notdir $(1)),$(addsuffix .3,$(call names_in,$(1))))

install: all
	install -d '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(INCLUDEDIR)'
	install -m 755 $(BUILD)/ringfeed '$(DESTDIR)$(BINDIR)'
	install -m 644 include/ringfeed.h include/ringfeed_plugin.h '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 $(BUILD)/libringfeed.a $(BUILD)/libringfeed.so.$(VERSION) '$(DESTDIR)$(LIBDIR)'
	ln -sf libringfeed.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libringfeed.so'
	sed -e 's|@VERSION@|$(VERSION)|; s|@LIBS@|$(STATIC_LIBS)|' \
		-e 's|@INCLUDEDIR_FROM_LIBDIR@|$(call from_libdir,$(INCLUDEDIR))|' \
		src/ringfeed.pc.in > '$(DESTDIR)$(LIBDIR)/pkgconfig/ringfeed.pc'
	chmod 644 '$(DESTDIR)$(LIBDIR)/pkgconfig/ringfeed.pc'
	install -D -m 644 completion/ringfeed.bash '$(DESTDIR)$(COMPLETIONDIR)/ringfeed'
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man1' man/ringfeed.1
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man3' $(LIBRARY_PAGES)
	@cd '$(DESTDIR)$(MANDIR)/man3' $(foreach page,$(LIBRARY_PAGES), \
		$(foreach alias,$(call aliases_of,$(page)),&& ln -sf $(notdir $(page)) $(alias)))

uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/ringfeed' $(foreach file,ringfeed.h ringfeed_plugin.h,'$(DESTDIR)$(INCLUDEDIR)/$(file)') \
		$(foreach file,libringfeed.a libringfeed.so $(SONAME) libringfeed.so.$(VERSION) \
		pkgconfig/ringfeed.pc,'$(DESTDIR)$(LIBDIR)/$(file)')
	rm -f '$(DESTDIR)$(COMPLETIONDIR)/ringfeed' '$(DESTDIR)$(MANDIR)/man1/ringfeed.1'
	@rm -f $(foreach name,$(call names_in,$(LIBRARY_PAGES)),'$(DESTDIR)$(MANDIR)/man3/$(name).3')

# What it writes is committed, so that building and installing need no Python.
manual: $(BUILD)/ringfeed
	@$(PYTHON) -B tools/manual/update.py $<

demo:
	@tools/deps demo
	@$(MAKE) $(SUBMAKE_FLAGS) all
	$(BUILD)/train_mnist /usr/share/datasets/fashion-mnist

clean:
	rm -rf build

-include python/python.mk
-include tests/tests.mk
-include tests/codec/libraries.mk
-include tests/simd/neon.mk
-include tests/fuzz/fuzz.mk
-include tests/peers/peers.mk
-include tools/bench/bench.mk
-include tools/bench/peers/peers.mk
-include tools/lint.mk
-include docs/docs.mk

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
