/* A format finds the records in a file, and the values in a record. */
#pragma once

#include "format/scanner.h"
#include "format/shard.h"
#include "format/sink.h"
#include "storage/storage.h"

#define PROBE_MAX (64 * KIB)

/* The start of a file's content, after any unpacking. */
struct probe_data {
	const uint8_t *head;
	size_t size; /* of `head`: 512 bytes, or PROBE_MAX for a text format, or else all */
	uint64_t content_size;
	const char *path;
	const char *extension; /* in lower case, and less any ".gz": "csv", or "" */
	const struct rf_options *options;
};

struct record {
	uint8_t *data; /* NULL if it is long, and hasn't been read */
	uint64_t size;
	uint64_t number;	 /* in its shard */
	struct scanner *scanner; /* on its file, for such a one, unless it is a file of its own */
};

struct format_ops {
	const char *name;

	/* Whether the content is in this format. When the user names one, index() has to check. */
	bool (*probe)(const struct probe_data *probe);

	/*
	 * Fills in the first half of a zeroed shard. Several files are opened at once, on threads.
	 * The result is cached, so it may depend only on the content, on files opened through the
	 * scanner, and on the options that the table marks as `indexed`. Messages needn't name the
	 * file.
	 */
	int (*index)(struct scanner *scanner, struct shard *shard);

	/*
	 * Puts each value of `record`, which it may rearrange; -EBADMSG if it is damaged. The file
	 * may have changed since it was indexed, so no byte is trusted. Messages needn't name the
	 * record.
	 */
	int (*parse)(const struct shard *shard, struct record record, struct sink *sink);

	/* Corrects where the shard's offsets put a record. May be NULL. `wanted` is as a sink's. */
	void (*locate)(const struct shard *shard, uint64_t record,
		       const struct field *const *wanted, struct extent *extent);

	/* For content that index() has given to file_set_chunks(). Any thread may call it. */
	chunk_loader *load_chunk;

	/* For a format whose columns are read apart: see columnar/columnar.h. */
	const struct columnar_ops *columnar;

	/* Whether an indexed shard has all that parse() needs. NULL if that is only a field. */
	bool (*can_parse)(const struct shard *shard);

	/* Ends the message about a value of another length than its field's. May be NULL. */
	const char *if_lengths_differ;

	/* The content is made UTF-8 before probe() and index(): see encoding.h. */
	bool is_text;

	/* Its shards are lists of files: see file_list.h. */
	bool has_file_per_sample;

	/* With no offsets, a record is the first field's value, unparsed if `variant` is 0. */
	bool is_array;

	/* Its records are runs of the one field's elements, end to end, which seq_len cuts anew. */
	bool is_stream;

	/* parse() takes records that haven't been read, and offers their values to leave(). */
	bool parses_in_file;
};

static inline void format_locate(const struct shard *shard, uint64_t record,
				 const struct field *const *wanted, struct extent *extent)
{
	uint64_t offset = shard_offset(shard, record);

	extent->file = shard->file;
	extent->name = NULL;
	extent->offset = shard->base + offset;
	extent->size = shard->offsets.at ? shard->offsets.at[record + 1] - offset : shard->length;
	if (shard->format->locate)
		shard->format->locate(shard, record, wanted, extent);
}

/* With all of its fields, before any windows are cut. */
static inline uint64_t shard_record_size(const struct shard *shard, uint64_t record)
{
	struct extent extent = { .size = shard_offset(shard, record + 1) -
					 shard_offset(shard, record) };

	if (shard->format->columnar)
		shard->format->locate(shard, record, NULL, &extent);
	return extent.size;
}

static inline bool shard_lists_files(const struct shard *shard)
{
	return shard->format && shard->format->has_file_per_sample;
}

extern const struct format_ops format_arrow, format_coco, format_csv, format_folder, format_idx,
	format_jsonl, format_lines, format_list, format_mds, format_megatron, format_npy,
	format_parquet, format_recordio, format_tar, format_tfrecord, format_tokens, format_yolo;

int format_by_name(const char *name, const struct format_ops **format);

/* The first text or binary format that fits, or NULL. If `named` is set, no other is tried. */
const struct format_ops *format_probe(const struct probe_data *probe,
				      const struct format_ops *named, bool as_text);

/* "megatron, tokens, npy, ..." */
struct format_names {
	char text[160];
};

struct format_names known_format_names(void);
