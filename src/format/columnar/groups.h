/*
 * A leaf that is behind a URL has no copy, and its index has only its row groups. The fetcher
 * decodes each when it is about to be used: see storage/rows.h.
 */
#pragma once

#include "format/columnar/writer.h"

/* Goes through the shard's groups for what the file's footer doesn't say. May give it `lengths`. */
int groups_survey(struct scanner *scanner, const struct leaf_type *type, struct shard *shard,
		  struct column_summary *summary);

/* Decodes the first group, if that is cheap, and takes the others' rows to be as large. */
int groups_estimate_sizes(struct scanner *scanner, struct shard *shard);

/* Reads a record, with its flag, into `buffer`. */
int groups_read_record(struct scanner *scanner, const struct shard *shard, uint64_t number,
		       byte_vec *buffer);

/* Ends a group that has gone through the writer. */
int groups_write_marks(struct column_writer *writer);
