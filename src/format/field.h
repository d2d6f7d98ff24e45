#pragma once

#include "base/text.h"
#include "base/vec.h"
#include "ringfeed.h"

#define FIELD_NAME_MAX 128

struct field {
	char name[FIELD_NAME_MAX];
	enum rf_dtype dtype;
	bool ragged;
	bool may_turn_ragged; /* if files disagree on its shape */
	uint32_t ndim;
	uint64_t shape[RF_MAX_DIMS];
};

typedef VEC(struct field) field_vec;

/* Of one sample of a dense field. */
uint64_t field_bytes(const struct field *field);

/* "uint8[28,28]", "float32", "float32[ragged]" */
struct phrase field_phrase(const struct field *field);

/* Widens `field` to describe `other` too. False if no one description fits both. */
bool field_merge(struct field *field, const struct field *other);
