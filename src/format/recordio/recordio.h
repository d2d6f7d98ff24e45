/* MXNet RecordIO's framing: each part is a magic word, a kind and length, data, and padding. */
#pragma once

#include <stdio.h>

#include "format/format.h"

#define RECORDIO_MAGIC 0xced7230aU
#define RECORDIO_PART_HEADER 8
#define RECORDIO_LENGTH_BITS 29

/* A record is split wherever its data holds the magic word, which the writer drops. */
enum part_kind {
	PART_WHOLE,
	PART_FIRST,
	PART_MIDDLE,
	PART_LAST,
};

struct part {
	uint32_t kind;
	uint32_t length;
};

/* Begins the data of an image record. With `labels` above 0, that many floats follow it. */
struct image_header {
	uint32_t labels;
	float label;
	uint64_t id, id2;
};

/* The fields of a file with image headers. Only detection has the last two. */
enum {
	RECORDIO_IMAGE,
	RECORDIO_LABEL,
	RECORDIO_BOXES,
	RECORDIO_BOX_CLASSES,
};

static inline struct part part_decode(const uint8_t *header)
{
	uint32_t word = load_u32(header + 4);

	return (struct part){ word >> RECORDIO_LENGTH_BITS,
			      word & ((1U << RECORDIO_LENGTH_BITS) - 1) };
}

static inline uint64_t part_extent(struct part part)
{
	return RECORDIO_PART_HEADER + align_up(part.length, 4);
}

static inline bool part_ends_record(struct part part)
{
	return part.kind == PART_WHOLE || part.kind == PART_LAST;
}

/* Checks a part's header; the message says what is wrong with it. */
int part_check(const uint8_t *header, bool starts_record);

/* Whether it has the list's ids and labels, in the list's order. False if either is unreadable. */
bool recordio_matches_list(const char *path, const char *list);

/* The first few records that count their labels otherwise than the one before, if they have any. */
struct odd_records {
	uint64_t at[32];
	size_t count;
	uint32_t labels; /* in the last record seen */
};

/* Fills in the shard's offsets, from the .idx beside the file, or by a walk that notes `odd`. */
int recordio_index(struct scanner *scanner, struct shard *shard, struct odd_records *odd);

/* Returns 1 if the file is InsightFace's, having taken its metadata out of the shard's records. */
int faces_open(struct scanner *scanner, struct shard *shard);

/* How many of these bytes, from the first, are whole metadata records. */
uint64_t faces_metadata_size(const uint8_t *bytes, uint64_t size);

/* How many floats a detection label has in its header, and for each object. */
struct box_layout {
	uint32_t header, object;
};

/* Reads only the first two of the `count` labels. False if they can't be a detection label. */
bool boxes_find_layout(const uint8_t *labels, uint32_t count, struct box_layout *layout);

int boxes_add_fields(struct shard *shard);
int boxes_put(const uint8_t *labels, uint32_t count, struct sink *sink);

/* Appends one record, and adds its extent to `offset`. Write errors are left in the stream. */
int recordio_write(FILE *stream, const uint8_t *payload, size_t size, uint64_t *offset);
