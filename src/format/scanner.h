/* A window on a file that is being opened, for reading headers and walking records. */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "cache/cache.h"
#include "cache/validators.h"
#include "format/file_kind.h"
#include "format/opener.h"
#include "format/part.h"
#include "format/shard.h"
#include "storage/chunks.h"

/* What a scan does about damage that hides where records are. */
enum tolerance {
	TOLERATE_NOTHING, /* it fails, naming the record and offset */
	TOLERATE_DAMAGE,  /* it makes the stretch one record, which fails to parse, and goes on */
	TOLERATE_LOSS,	  /* the same even where records are lost, as in a truncated file */
};

/* How a scan is getting on, for another thread to report. */
struct heartbeat {
	_Atomic uint64_t heartbeats;
	_Atomic uint64_t offset; /* in the source file */
	_Atomic bool cancelled;
	void (*on_heartbeat)(struct heartbeat *heartbeat); /* if there is no other thread */
};

/* What a format made of the last file that a thread scanned. A zeroed one is empty. */
struct scan_memo {
	char *path;
	struct file_version version;
	void *state;
	void (*free_state)(void *state);
};

void scan_memo_free(struct scan_memo *memo);

struct scanner {
	const struct rf_options *options;
	enum tolerance tolerance;
	struct file *file; /* its `size` is the content's */
	struct validators *validators;
	struct cache *cache;
	struct heartbeat *heartbeat;
	const char *part;	/* or NULL */
	struct scan_memo *memo; /* or NULL */
	unsigned threads;	/* that this scan may use */
	uint64_t copy_size;	/* of the unpacked content, if an earlier scan found that */
	int fd;
	byte_vec window;
	uint64_t window_start;
	size_t reach;  /* how much the next refill reads */
	uint64_t hops; /* lately, over gaps that reading on would have crossed sooner */
	uint64_t streamed_to;
	struct chunk_cache chunks;
	enum file_kind kind; /* of the files to list, if it is a folder */
	const char *name;    /* of its source, unless it is a side scan */
};

void scanner_free(struct scanner *scanner);

/* A look at a file that isn't becoming a source. It mustn't be moved. */
struct side_scan {
	struct scanner scanner;
	struct file file;
	struct validators validators;
};

/* It has the options, tolerance, cache and heartbeat of `outer`. On failure it still needs freeing.
 */
int side_scan_open(struct side_scan *scan, const struct scanner *outer, const char *path);
void side_scan_free(struct side_scan *scan);

/* Forgets what it has read, since the content is about to be another. */
void scanner_forget(struct scanner *scanner);

/*
 * Points at `length` bytes of the content, until the next call. Fails with -EBADMSG past the end.
 * It reads ahead of a walk and not of a hop, so asking for a few bytes at a time is fast.
 */
int scanner_peek(struct scanner *scanner, uint64_t offset, size_t length, const uint8_t **bytes);

/* For reading straight through: as many bytes as come cheaply, and 0 only at the end. */
int scanner_next(struct scanner *scanner, uint64_t offset, const uint8_t **bytes, size_t *size);

/*
 * Lists a record that starts at `offset`. A record of text may be one byte, which takes eight in
 * the index, so a compressed file's are limited as its content is. -E2BIG past that.
 */
int scanner_list_record(const struct scanner *scanner, offset_vec *offsets, uint64_t offset);

/* How many of `count` records to look at, of `usual`. Behind a URL each costs a request. */
static inline size_t scanner_spot_checks(const struct scanner *scanner, size_t usual, size_t count)
{
	return MIN(count,
		   scanner->file->remote && scanner->file->content == ITEM_RANGE ? 3 : usual);
}

/* Shows that a long loop without reads is alive. -EINTR if the scan is no longer wanted. */
int scanner_heartbeat(struct scanner *scanner);

/* The same, for a remote_scope. */
int scanner_keep_waiting(void *scanner);

/* The same, and the index is then out of date once this path changes. */
int scanner_depend_on(void *context, const char *path);

/* Logged after the file's path, now and whenever the index is used again. */
void scanner_warn(struct scanner *scanner, const char *format, ...) PRINTF_LIKE(2, 3);

/* Warns that a stretch counts as one record, and keeps the index from those who'd not allow it. */
void scanner_note_damage(struct scanner *scanner, uint64_t from, uint64_t to);

/* Under TOLERATE_LOSS: keeps the last error, for the opener to report as damage. */
void scanner_report_loss(struct scanner *scanner);
