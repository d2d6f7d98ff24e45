/* Tables that settle one or two of a JPEG's Huffman codes, with their values, in one lookup. */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "base/util.h"

#define LOOKUP_BITS 11
#define LONGEST_CODE 16

/* Two such steps and a lookup fit in the 56 bits that a refill leaves. */
#define LONGEST_QUICK_STEP 22

/* As advances. */
#define END_OF_BLOCK 128
#define BAD_CODE 255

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

/* Starts zeroed, and is kept for the next image, which often has the same. */
struct code_table {
	struct step steps[1 << LOOKUP_BITS];
	struct leap leaps[1 << LOOKUP_BITS];

	/* By length: the first 16 bits that are too great for it, and a code's way to its symbol.
	 */
	uint32_t ends[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
	JHUFF_TBL source;
	bool is_sound;
};

/* False if there is no such table, or libjpeg would refuse it. */
bool code_table_build(struct code_table *table, const JHUFF_TBL *source, bool is_dc);

/* For a code that no lookup settles, at the top of `bits`. */
struct step code_table_search(const struct code_table *table, uint64_t bits);
