/*
 * How a batch lies in memory. It describes itself, so that a consumer needs no schema:
 *
 *	header | layout_field × field_count | the fields' arrays, any records, and notes
 *
 * Every position counts from the header. The protocol's version covers this layout.
 */
#pragma once

#include "format/field.h"

#define LAYOUT_ALIGNMENT 64

#define INDEX_FIELD "__index__"
#define SUBSTITUTE_FIELD "__substitute__"
#define SEED_FIELD "__seed__"
#define SOURCE_FIELD "__source__"

struct layout_header {
	uint64_t samples;
	uint64_t field_count;
	uint64_t record_bytes;
	uint64_t notes_at; /* a NUL-terminated line for each damaged sample that was replaced */
	uint64_t notes_size;
	uint64_t opaque_at; /* what an external source made, in a batch with no fields */
	uint64_t opaque_size;
};

struct layout_field {
	char name[FIELD_NAME_MAX];
	uint32_t dtype;
	uint32_t ndim;
	uint64_t shape[RF_MAX_DIMS];
	uint64_t data_at;
	uint64_t bytes;
	uint64_t offsets_at; /* 0 when dense; the lengths follow the offsets */
};
