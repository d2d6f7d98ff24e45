/*
 * Turns a list of samples into a batch: lays it out, lists the reads that fill it, and collates
 * the records where they land. Its arrays are kept for the next batch, so nothing is allocated
 * once they have grown.
 */
#pragma once

#include "io/read_list.h"
#include "pipeline/style.h"

/* Where one record is read from and to. */
struct placement {
	const struct shard *shard;
	uint64_t offset; /* or, for a sample file, which of the reads is its */
	uint64_t size;
	uint64_t at;
};

/* How one table's records reach the batch. */
struct route {
	const struct table *table;
	bool is_array;	     /* they are read straight into their one dense field */
	bool widens;	     /* they are the reads' one `widening` */
	uint64_t records_at; /* where the first lands; its ragged fields count from here */
};

/* A sample file that is larger than when it was listed. */
struct growth {
	const struct sample_file *file;
	uint64_t size;
};

struct assembly {
	const struct dataset *dataset;
	const struct style *style;
	uint64_t alignment; /* of padded reads */

	/* The caller sets these before planning. Here a row is one of the batch's samples. */
	struct batch_indices indices;
	uint64_t epoch;
	bool has_repeats;	/* so a sample's randomness goes by its position too */
	byte_vec substitutions; /* for each row, how many samples were tried before this one */
	byte_vec notes;

	uint64_t size; /* of the batch */
	struct read_list reads;
	const struct column *widened; /* by `reads`, if the engine can */

	struct layout_header header;
	VEC(struct layout_field) fields;
	VEC(struct route) routes;
	VEC(struct placement) placements; /* by route, then row */
	VEC(struct collator) collators;	  /* by table */
	VEC(struct growth) growths;
	bool has_new_growth;
	struct target target;
	uint64_t images_at; /* if their size is known beforehand */
	VEC(char *) damage; /* scratch for transforming */

	/* The most heap that a batch has needed: in all, and for each byte of its records. */
	uint64_t most_heap;
	double heap_ratio;
};

void assembly_free(struct assembly *assembly);

/* Starts a batch of the batch's samples. */
int assembly_begin(struct assembly *assembly);

/* The same for a plain list of them, or for a run. */
int assembly_begin_list(struct assembly *assembly, const void *indices, size_t count);
int assembly_begin_run(struct assembly *assembly, uint64_t first, size_t count);

/* Whether such a list is one that a batch can be made of. It needn't be aligned. */
int indices_check(const void *indices, size_t count, uint64_t samples);

/* Works out `size`. With `apart`, each row may be read and collated without touching the others. */
int assembly_plan(struct assembly *assembly, bool apart);

/* Fills `reads` for some rows, to land in `memory`, which has `size` bytes and is page-aligned. */
int assembly_list_reads(struct assembly *assembly, uint8_t *memory, size_t first_row, size_t rows);

/* Whether any row needs assembly_collate(). */
bool assembly_has_parsing(const struct assembly *assembly);

/* Parses a row that has been read. -EBADMSG if it is damaged. */
int assembly_collate(struct assembly *assembly, size_t row);

/* Whether collating has left every value in place, with no need for more room. */
static inline bool assembly_is_whole(const struct assembly *assembly)
{
	return !assembly->has_new_growth && heap_is_whole(&assembly->target.heap);
}

/* The numbers are part of the order. */
enum key_use {
	KEY_FOR_OPS = 0,
	KEY_FOR_PLUGIN = 1,
	KEY_FOR_USER = 2,
};

/* A row's random bits. */
uint64_t assembly_key(const struct assembly *assembly, size_t row, enum key_use use);

/* Puts the sample, file and record before the last error. */
int assembly_fail_at(const struct assembly *assembly, const struct shard *shard, size_t row,
		     int err);

/* Completes the batch. False if it proved too small, and has to be planned and read again. */
bool assembly_finish(struct assembly *assembly);
