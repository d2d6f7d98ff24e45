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

/* Fills in the shard's offsets, from the .idx beside the file or else by walking it. */
int recordio_index(struct scanner *scanner, struct shard *shard);

/* Appends one record, and adds its extent to `offset`. Write errors are left in the stream. */
int recordio_write(FILE *stream, const uint8_t *payload, size_t size, uint64_t *offset);
