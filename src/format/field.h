#pragma once

#include "base/text.h"
#include "base/vec.h"
#include "ringfeed.h"

#define FIELD_NAME_MAX 256
#define MAX_FIELDS 16384

/* A tar archive's. It is text, but it only names the sample. */
#define KEY_FIELD "__key__"

/* What becomes of a field whose records, or files, disagree. Index files hold these numbers. */
enum field_rule {
	FIELD_FIXED,  /* it is an error */
	FIELD_COLUMN, /* the same, but names that differ only in case are one field */
	FIELD_LIST,   /* other lengths, or absence, make it ragged */
	FIELD_JSON,   /* as a list, but numbers widen, and an absent one is NaN; all else is text */
	FIELD_CLASS,  /* an absent one is -1 */
};

/* What a JSON field's integers rule out. Index files hold these bits. */
enum integer_limit {
	NOT_UINT64 = 64,
	NOT_FLOAT64 = 128,
};

struct field {
	char name[FIELD_NAME_MAX];
	enum rf_dtype dtype;
	enum field_rule rule;
	bool ragged;
	bool opaque;	/* ragged uint8 that holds an encoding of something, not small numbers */
	bool optional;	/* some record lacks it */
	bool untyped;	/* no record has shown an element of it */
	bool pickled;	/* so refused, unless `fields` leaves it out */
	bool mixed;	/* its values disagree in kind, which makes a JSON field text */
	uint8_t limits; /* enum integer_limit */
	uint32_t ndim;	/* when ragged, a note for merging that batches don't carry */
	uint64_t shape[RF_MAX_DIMS];
};

typedef VEC(struct field) field_vec;

static inline struct field bytes_field(enum field_rule rule)
{
	return (struct field){ .dtype = RF_UINT8, .rule = rule, .ragged = true, .opaque = true };
}

static inline struct field text_field(enum field_rule rule)
{
	return (struct field){ .dtype = RF_TEXT, .rule = rule, .ragged = true };
}

/* Whether it is a list of numbers, and so can be padded or packed. */
static inline bool field_is_list(const struct field *field)
{
	return (field->dtype <= RF_FLOAT64 || field->dtype == RF_BFLOAT16) && !field->opaque &&
	       (field->ragged || field->ndim == 1);
}

/* Appends `field` under a name that needn't end in NUL. Checks the name, and both limits. */
int fields_add(field_vec *fields, const char *name, size_t length, struct field field);

/* The position of a name, or -1. The search starts at `hint`. */
long fields_find(const field_vec *fields, const char *name, size_t length, size_t hint);

/* Of one sample of a dense field. */
uint64_t field_bytes(const struct field *field);

/* "uint8[28,28]", "float32", "float32[ragged]" */
struct phrase field_phrase(const struct field *field);

/* Widens `field` to describe `other` too, or records without it. False if its rule forbids that. */
bool field_merge(struct field *field, const struct field *other);
bool field_merge_absence(struct field *field);
