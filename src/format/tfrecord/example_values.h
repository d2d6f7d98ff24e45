/* What one of an Example's features holds. */
#pragma once

#include "base/vec.h"
#include "format/tfrecord/example_wire.h"

/* The numbers of a Feature's three alternatives. */
enum kind {
	KIND_NONE,
	KIND_BYTES,
	KIND_FLOATS,
	KIND_INTS,
};

typedef VEC(uint64_t) count_vec;

/* They lie end to end. A single run of bytes or floats stays in the record. */
struct values {
	enum kind kind;
	uint64_t count;
	struct wire run;
	byte_vec joined;
	count_vec sizes; /* of each bytes value */
	count_vec steps; /* how many values each step of a sequence has */
};

/* `message` is a Feature, or a sequence's FeatureList. The buffers in `values` are used again. */
int values_decode(struct values *values, struct wire message, bool is_sequence);
void values_free(struct values *values);
