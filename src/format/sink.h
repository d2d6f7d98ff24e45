/* Where a format puts the values that it finds in a record: into a batch, or into schema inference.
 */
#pragma once

#include "format/field.h"

/* It needn't be aligned, nor outlive the call. One that lies in its record isn't copied. */
struct value {
	const void *data;
	uint64_t size; /* in bytes */
	enum rf_dtype dtype;

	/* Only a format that infers its schema sets these. */
	bool opaque;
	bool untyped;	/* an empty list that could be of anything */
	uint8_t limits; /* enum integer_limit */
	uint32_t ndim;
	const uint64_t *shape;
};

#define NOT_WANTED UINT32_MAX

struct sink {
	/* A field that is put twice keeps the last value. One that is never put is absent. */
	int (*put)(struct sink *sink, uint32_t field, const struct value *value);

	/* Gives a name's number or NOT_WANTED. Schema inference takes any name; a batch only its
	 * own. */
	int (*find)(struct sink *sink, const char *name, size_t length, uint32_t *field);

	/* How each field is delivered, or NULL for one that isn't. NULL itself while opening. */
	const struct field *const *wanted;

	/* For a value that hasn't been read. Returns 1 if its place in the file will do, or else 0.
	 */
	int (*leave)(struct sink *sink, uint32_t field, uint64_t offset, uint64_t size);

	/* The format's to use, and kept from record to record so that nothing is allocated. */
	byte_vec scratch;
	void *state;
	void (*free_state)(void *state);
};

/* Saves decoding a value that would be dropped. */
static inline bool sink_wants(const struct sink *sink, uint32_t field)
{
	return field != NOT_WANTED && (!sink->wanted || sink->wanted[field]);
}

/* Converts it to the field's type, parsing text if need be. -EBADMSG if it doesn't fit. */
static inline int sink_put(struct sink *sink, uint32_t field, struct value value)
{
	return sink_wants(sink, field) ? sink->put(sink, field, &value) : 0;
}

static inline void sink_free(struct sink *sink)
{
	vec_free(&sink->scratch);
	if (sink->state)
		sink->free_state(sink->state);
	sink->state = NULL;
}
