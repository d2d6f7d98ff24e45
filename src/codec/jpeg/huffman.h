/*
 * Huffman decoding of sequential JPEG, in place of libjpeg's, where most of the time goes. It
 * passes over blocks outside the crop without working out their values, and reports codes that
 * libjpeg would take for zeros.
 */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "base/vec.h"

#define LOOKUP_BITS 10

/* A symbol and the bits that follow it. */
struct step {
	uint8_t bits;	 /* 0 if the lookup doesn't settle it */
	uint8_t advance; /* through the block */
	uint16_t bias;	 /* turns those bits, read as a number, into the coefficient */
};

/* Two steps at once where a lookup settles both, or else one, with a first value of 0. */
struct leap {
	struct step both;
	uint16_t first_advance;
	JCOEF first_value;
};

struct code_table {
	struct step steps[1 << LOOKUP_BITS];
	struct leap leaps[1 << LOOKUP_BITS];

	/* By length: the first code that is too great, and a code's distance to its symbol. */
	uint32_t ends[17], offsets[17];
	JHUFF_TBL source;
};

struct bit_reader {
	const uint8_t *at;
	uint64_t bits; /* the next is the highest */
	uint64_t count;
};

/* Starts zeroed. */
struct huffman {
	struct code_table dc[NUM_HUFF_TBLS], ac[NUM_HUFF_TBLS];
	byte_vec interval; /* the data up to the next marker, without its stuffing */
	struct bit_reader reader;
	uint32_t means[MAX_COMPS_IN_SCAN];
	uint32_t units_left, intervals;
	uint32_t column, first_column, end_column;
};

/*
 * Follows jpeg_start_decompress() and any crop, whose first column is `left`. It leaves other kinds
 * of JPEG to libjpeg, and all kinds in a build without jpegint.h. Damage goes to the error handler.
 */
int huffman_take_over(struct huffman *huffman, j_decompress_ptr info, uint32_t left);
