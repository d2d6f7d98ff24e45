/* A format finds the records in a file, and the fields in a record. */
#pragma once

#include "format/field.h"
#include "format/scanner.h"

/* One file's records. They lie end to end, at `offsets` or else every `stride` from `start`. */
struct shard {
	uint32_t file;
	uint64_t first; /* the index of its first sample */
	uint64_t count;
	uint64_t start, stride;
	uint64_t *offsets; /* count + 1 of them, or NULL */
	uint32_t variant;  /* the format's own note on how to parse */
};

struct span {
	uint8_t *data;
	uint64_t size;
};

struct format {
	const char *name;

	/* `head` is the first `size` bytes, up to FORMAT_HEAD, after any unpacking. */
	bool (*probe)(const uint8_t *head, size_t size);

	/* Fills in the shard's records and appends its fields. Messages needn't name the file. */
	int (*open)(struct scanner *scanner, struct shard *shard, field_vec *fields);

	/*
	 * Finds each field's value inside `record`, which it may rearrange; -EBADMSG if it is
	 * damaged. For a shard of one dense field at a stride, the record is read straight into the
	 * field, so the value must stay in place; with `variant` 0 it isn't parsed at all.
	 */
	int (*parse)(const struct shard *shard, struct span record, struct span *values);
};

#define FORMAT_HEAD 512

extern const struct format format_recordio, format_npy, format_idx;

int format_by_name(const char *name, const struct format **format);
int format_detect(const uint8_t *head, size_t size, const struct format **format);

static inline uint64_t shard_offset(const struct shard *shard, uint64_t record)
{
	return shard->offsets ? shard->offsets[record] : shard->start + record * shard->stride;
}
