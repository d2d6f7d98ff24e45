/*
 * An input is parts, divided by SEPARATOR. For a format they are a file, then knobs that choose the
 * options, then the files beside it, so that any data file is an input as it stands.
 */
#pragma once

#include "base/vec.h"
#include "ringfeed.h"

#define SEPARATOR "\n~PART~\n"
#define MAX_PARTS 64
#define MAX_FILES 4

/* Each has an allocation of its own, so that ASan sees its end. Those past the last are NULL. */
struct fuzz_part {
	uint8_t *data;
	size_t size;
};

struct fuzz_target {
	const char *name;
	void (*run)(const struct fuzz_target *target, struct fuzz_part *parts);
	const char *files[MAX_FILES];
	void (*mend)(struct fuzz_part *file); /* makes the checksums right */
	const char *settings;		      /* for the knobs to choose from, divided by spaces */
	void (*seed)(void);		      /* NULL if seeds.py does that */
};

/* A packet's flags: see protocol.c. */
enum {
	SENDER = 3,    /* to the server: 0 is its client, and the rest are workers */
	UNFRAMED = 4,  /* the rest of the part is the packet */
	WITH_FD = 8,   /* a memfd goes with it, and holds the next part */
	SPILLED = 16,  /* and is the body */
	UNSEALED = 32, /* the memfd */
};

void fuzz_format(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_images(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_audio(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_video(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_options(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_server(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_client(const struct fuzz_target *target, struct fuzz_part *parts);
void fuzz_view(const struct fuzz_target *target, struct fuzz_part *parts);

/* Each writes its target's seeds, which hold the protocol's structs, to the folder `seeds`. */
void seed_server(void);
void seed_client(void);
void seed_view(void);

/* Keeps options from naming the machine's files, or from rightly asking for a lot of work. */
void tame(struct rf_options *options);

/* Checks what the public header promises of a batch. */
void check_and_release(struct rf_batch *batch);

void mend_tfrecord(struct fuzz_part *file);
void mend_tar(struct fuzz_part *file);
void mend_index(struct fuzz_part *file);

/* Into the scratch folder, which is the current one while a target runs. */
void put_file(const char *name, const void *data, size_t size);

/* Whether a path or pattern stays within the scratch folder. */
bool is_confined(const char *path);

/* Reads all of it, for ASan to check. */
void touch(const void *data, size_t size);
void touch_line(void *context, enum rf_log_level level, const char *line);

_Noreturn void fail_check(const char *file, int line, const char *condition);

#define check(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))

/* Declared here because clang-tidy's package lacks the sanitizers' headers. */
void *__asan_region_is_poisoned(void *data, size_t size);
void __asan_poison_memory_region(const void *data, size_t size);
void __asan_unpoison_memory_region(const void *data, size_t size);

#define WRAP(type, name, ...) \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)
