/*
 * Decodes a sequential JPEG's one scan. It passes over units outside a crop without working out
 * their values, and reports codes that libjpeg would take for zeros.
 */
#pragma once

#include "codec/codec.h"
#include "codec/jpeg/huffman.h"

#define MAX_CHANNELS 3
#define MAX_BLOCKS_IN_UNIT 6

struct bit_reader {
	const uint8_t *at;
	uint64_t bits; /* the next is the highest */
	uint64_t count;
};

/* A place in the scan. */
struct cursor {
	struct bit_reader reader;
	uint32_t unit; /* the next */
	uint32_t means[MAX_CHANNELS];
};

struct unit_block {
	const struct code_table *dc, *ac;
	uint32_t channel;
	uint32_t across, x, y; /* its channel's blocks in a unit's row, and which of them it is */
};

/* Starts zeroed, and is kept from image to image. */
struct scan {
	struct code_table dc[NUM_HUFF_TBLS], ac[NUM_HUFF_TBLS];
	struct unit_block blocks[MAX_BLOCKS_IN_UNIT];
	uint32_t block_count;

	byte_vec data;	   /* without its stuffing and markers */
	VEC(size_t) ends;  /* of each restart interval in that */
	int last_marker;   /* which ended the last of them, or -1 */
	uint32_t interval; /* in units */

	struct cursor cursor;

	uint8_t *hints;
	uint32_t fingerprint, spacing;
	uint32_t entries, stored_entries, most_entries; /* all 0 if entry points aren't kept */
};

void scan_free(struct scan *scan);

/* Follows jpeg_read_header(). Returns 1, or 0 if libjpeg is to decode it. */
int scan_begin(struct scan *scan, j_decompress_ptr info);

/* Has it jump to the entry points that are known, and note more. `units` are the whole image's. */
void scan_load_hints(struct scan *scan, uint32_t units, const struct decoding *decoding);
void scan_store_hints(const struct scan *scan, const struct decoding *decoding);

/* Each channel's rows of blocks in a row of units, as pairs: see simd/jpeg_kernels.h. */
struct term_rows {
	int16_t *pairs[MAX_CHANNELS][2];
};

/* Fills zeroed rows with units from `first`, which is no earlier than the last call's end. */
int scan_read(struct scan *scan, uint32_t first, uint32_t count, const struct term_rows *rows);
