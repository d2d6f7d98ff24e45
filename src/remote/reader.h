/* Reads one object while it is being scanned: a little at a time, or ahead of a pass over it. */
#pragma once

#include "remote/connection.h"

struct remote_piece {
	struct remote_item item;
	uint64_t id;   /* of its request */
	int fd;	       /* -1 until it has come */
	uint64_t size; /* of what came */
	int error;
	char *cause;
};

/* It starts zeroed, but for the first four, and what is known of how it will be read. */
struct remote_reader {
	struct connection connection;
	const char *url;
	struct remote_item object; /* the whole: a range, or its unpacked content */
	unsigned most_ahead;	   /* in pieces */

	bool is_read_whole;
	bool is_passing; /* all from `pass_start` on is wanted, just once */
	uint64_t pass_start;
	uint64_t run_start, run_end, run_reads; /* of reads that go forward */
	VEC(struct remote_piece) pieces;	/* in the order asked for */
};

void remote_reader_free(struct remote_reader *reader);

/* -ENODATA past the end. */
int remote_read(struct remote_reader *reader, void *to, size_t length, uint64_t offset);

/* Says that these bytes will soon be read. */
int remote_read_ahead(struct remote_reader *reader, size_t length, uint64_t offset);

/* Asks for another item of the object, unless it has. */
int remote_reader_ask(struct remote_reader *reader, const struct remote_item *item,
		      uint64_t expected_size);

/* Waits for one. The piece lasts until the next call. Large ones from before it are let go. */
int remote_reader_get(struct remote_reader *reader, const struct remote_item *item,
		      uint64_t expected_size, const struct remote_piece **piece);
