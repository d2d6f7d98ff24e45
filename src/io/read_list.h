/* The reads of one batch, which an engine takes together. */
#pragma once

#include <sys/queue.h>

#include "base/progress.h"
#include "base/vec.h"

/* Longer reads are cut, which keeps the queue deep and shows progress within a large record. */
#define READ_PIECE (256 * KIB)

struct read {
	uint64_t offset; /* in the file */
	uint64_t at;	 /* in the destination */
	int64_t sample;	 /* the first that it serves */
	uint32_t file;
	uint32_t length;
	/*
	 * `at` and `offset` agree modulo the reader's alignment, and the destination's bytes up to
	 * that alignment on either side are spare. O_DIRECT then needs no copy.
	 */
	bool padded;
	bool done;
};

struct read_list {
	VEC(struct read) reads;
	uint8_t *destination;

	/* The engine's, from submission until its wait returns. */
	struct engine *engine;
	STAILQ_ENTRY(read_list) link;
	struct progress *awaited_by;
	size_t issued;
	size_t oldest; /* the first that isn't done */
	int error;     /* a negative errno; -ENODATA if the file ended early */
	size_t failed; /* the read that `error` is about */
};

STAILQ_HEAD(read_queue, read_list);

static inline bool read_continues(const struct read *last, const struct read *read)
{
	return last->offset + last->length == read->offset && last->file == read->file &&
	       last->at + last->length == read->at && last->padded == read->padded;
}

/* Adds `length` bytes from where `read` says, joined to the read before if both sides adjoin. */
static inline int read_list_add(struct read_list *list, struct read *read, uint64_t length)
{
	while (length) {
		struct read *last = list->reads.count ? &list->reads.at[list->reads.count - 1]
						      : NULL;

		read->length = (uint32_t)MIN(length, READ_PIECE);
		if (last && read_continues(last, read) && last->length + read->length <= READ_PIECE)
			last->length += read->length;
		else if (vec_push(&list->reads, *read) < 0)
			return -ENOMEM;
		read->offset += read->length;
		read->at += read->length;
		length -= read->length;
	}
	return 0;
}

/* For engines. */
void read_list_rewind(struct read_list *list);
void read_list_await(struct read_list *list, struct progress *progress);
void read_list_complete(struct read_list *list, size_t which, int error);

static inline bool read_list_finished(const struct read_list *list)
{
	return list->oldest == list->reads.count;
}
