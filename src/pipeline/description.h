/* The front of a batch: its header, its list of fields, and the fields that aren't the data's. */
#pragma once

#include "pipeline/assembly.h"

#define BATCH_MAX ((uint64_t)1 << 46)

/* Saturates, so that one check at the end catches a size that no machine could hold. */
static inline uint64_t assembly_claim(struct assembly *assembly, uint64_t count, uint64_t each)
{
	uint64_t at = align_up(assembly->size, LAYOUT_ALIGNMENT);
	uint64_t bytes;

	if (__builtin_mul_overflow(count, each, &bytes) || bytes > BATCH_MAX)
		bytes = BATCH_MAX;
	assembly->size = MIN(at + bytes, BATCH_MAX);
	return at;
}

/* The dataset's columns come first, in order, and then the fields that the style and the plugin
 * add. */
int description_lay_out(struct assembly *assembly);

void description_write(const struct assembly *assembly);
