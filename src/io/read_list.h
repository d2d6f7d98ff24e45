/* The reads of one batch, which an engine takes together. */
#pragma once

#include <sys/queue.h>

#include "base/arena.h"
#include "base/progress.h"
#include "base/vec.h"
#include "io/widen.h"

/* Longer reads are cut, which keeps the queue deep and shows progress within a large record. */
#define READ_PIECE (256 * KIB)

struct read {
	union {
		uint64_t offset;  /* in the file */
		const char *name; /* for a read_method */
	};
	uint8_t *to;
	int64_t sample; /* the first that it serves */
	uint32_t file;
	uint32_t length;
	/*
	 * `to` and `offset` agree modulo the reader's alignment, and the destination's bytes up to
	 * that alignment on either side are spare. O_DIRECT then needs no copy.
	 */
	bool padded;
	bool done;
	bool widens; /* see struct widening */
	int32_t got; /* for a read_method */
};

/* A read on its way through a read_method's steps. It starts zeroed, but for `read` and `fd`. */
struct transfer {
	struct read *read;
	int fd;
	uint32_t done;
	unsigned stage;
};

struct io_uring;

/* How a store carries out reads that aren't ranges of `file`. It may open one descriptor for each.
 */
struct read_method {
	/* On any thread. Sets no message. */
	int (*run)(struct read *read, int fd);

	/* Takes the last step's result. Returns 1 if it queued another, with `transfer` as its
	 * data. */
	int (*advance)(struct transfer *transfer, struct io_uring *ring, int result);
};

/*
 * The reads that are marked `widens` lie in one array, `from`, which is only wanted in a wider
 * type, at `to`. An engine that copies may put them there instead, and then sets `is_done`.
 */
struct widening {
	const struct widener *widener;
	const uint8_t *from;
	uint8_t *to;
	bool is_done;
};

struct read_list {
	VEC(struct read) reads;
	const struct read_method *method; /* NULL for ranges */
	struct widening widening;
	struct arena *scratch; /* for records whose size only reading shows */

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
	       last->to + last->length == read->to && last->padded == read->padded &&
	       last->widens == read->widens;
}

/* By member: copying the whole would stall on the narrow stores that have just made it. */
static inline int read_list_push(struct read_list *list, const struct read *read)
{
	struct read *copy;

	if (vec_push(&list->reads, (struct read){ 0 }) < 0)
		return -ENOMEM;
	copy = &list->reads.at[list->reads.count - 1];
	copy->offset = read->offset;
	copy->to = read->to;
	copy->sample = read->sample;
	copy->file = read->file;
	copy->length = read->length;
	copy->padded = read->padded;
	copy->widens = read->widens;
	return 0;
}

/* Adds `length` bytes from where `read` says, joined to the read before if both sides adjoin. */
static inline __attribute__((always_inline)) int read_list_add(struct read_list *list,
							       struct read *read, uint64_t length)
{
	while (length) {
		struct read *reads = list->reads.at;
		size_t count = list->reads.count;

		read->length = (uint32_t)MIN(length, READ_PIECE);
		if (count && read_continues(&reads[count - 1], read) &&
		    reads[count - 1].length + read->length <= READ_PIECE)
			reads[count - 1].length += read->length;
		else if (read_list_push(list, read) < 0)
			return -ENOMEM;
		read->offset += read->length;
		read->to += read->length;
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
