#include "format/field.h"

#include "base/utf8.h"

int fields_add(field_vec *fields, const char *name, size_t length, struct field field)
{
	if (fields->count >= MAX_FIELDS)
		return fail(E2BIG, "it has more fields than the limit of %d", MAX_FIELDS);
	if (length >= FIELD_NAME_MAX)
		return fail(EBADMSG, "the field name '%.32s...' is over the limit of %d bytes",
			    name, FIELD_NAME_MAX - 1);
	if (length && (memchr(name, '\0', length) || utf8_valid_prefix(name, length) < length))
		return fail(EBADMSG, "a field's name isn't UTF-8 text");
	memset(field.name, 0, sizeof(field.name));
	if (length)
		memcpy(field.name, name, length);
	return vec_push(fields, field);
}

long fields_find(const field_vec *fields, const char *name, size_t length, size_t hint)
{
	size_t at = hint < fields->count ? hint : 0;

	for (size_t tried = 0; length < FIELD_NAME_MAX && tried < fields->count; tried++) {
		const char *candidate = fields->at[at].name;

		if (strnlen(candidate, length + 1) == length &&
		    (!length || memcmp(candidate, name, length) == 0))
			return (long)at;
		at = at + 1 < fields->count ? at + 1 : 0;
	}
	return -1;
}

uint64_t field_bytes(const struct field *field)
{
	uint64_t bytes = rf_dtype_size(field->dtype);

	for (uint32_t dim = 0; dim < field->ndim; dim++)
		bytes *= field->shape[dim];
	return bytes;
}

struct phrase field_phrase(const struct field *field)
{
	struct phrase phrase = { "" };

	text_append(phrase.text, sizeof(phrase.text), "%s%s", rf_dtype_name(field->dtype),
		    field->ragged && field->dtype != RF_TEXT ? "[ragged]" : "");
	for (uint32_t dim = 0; !field->ragged && dim < field->ndim; dim++)
		text_append(phrase.text, sizeof(phrase.text), "%s%lu%s", dim ? "," : "[",
			    field->shape[dim], dim + 1 == field->ndim ? "]" : "");
	return phrase;
}

static bool become_text(struct field *field, const struct field *other)
{
	field->mixed |= other->mixed || field->dtype != RF_TEXT ||
			(other->dtype != RF_TEXT && !other->untyped);
	field->dtype = RF_TEXT;
	field->ragged = true;
	field->ndim = 0;
	return true;
}

static bool agree_from(const struct field *field, const struct field *other, uint32_t dim)
{
	for (; field->ndim == other->ndim && dim < field->ndim; dim++)
		if (field->shape[dim] != other->shape[dim])
			return false;
	return field->ndim == other->ndim;
}

static bool merge_json(struct field *field, const struct field *other)
{
	bool one_is_bool = (field->dtype == RF_BOOL) != (other->dtype == RF_BOOL);

	/* Absences will already have made a boolean into a float. */
	if (field->dtype == RF_TEXT || other->dtype == RF_TEXT || !agree_from(field, other, 1) ||
	    (one_is_bool && !field->optional && !other->optional))
		return become_text(field, other);
	if (field->dtype != other->dtype)
		field->dtype = field->dtype == RF_FLOAT64 || other->dtype == RF_FLOAT64 ||
					       one_is_bool
				       ? RF_FLOAT64
				       : RF_UINT64;
	field->ragged |= other->ragged || !agree_from(field, other, 0);
	return true;
}

static bool merge_types(struct field *field, const struct field *other)
{
	if (field->rule == FIELD_JSON)
		return merge_json(field, other);
	if (field->dtype != other->dtype || field->opaque != other->opaque)
		return false;
	if (field->ragged ? other->ragged : !other->ragged && agree_from(field, other, 0))
		return true;
	field->ragged |= field->rule == FIELD_LIST;
	return field->rule == FIELD_LIST;
}

/* An untyped field has shown only absences, or else an empty list, which gives it a dimension. */
static bool merge_untyped(struct field *field, const struct field *untyped)
{
	if (!untyped->ndim)
		return true;
	if (field->rule == FIELD_JSON && !field->ndim)
		return become_text(field, untyped);
	field->ragged = true;
	return true;
}

bool field_merge(struct field *field, const struct field *other)
{
	bool optional = field->optional || other->optional;
	bool pickled = field->pickled || other->pickled;
	bool mixed = field->mixed || other->mixed;
	uint8_t limits = field->limits | other->limits;
	bool merged;

	if (field->untyped && (!other->untyped || !field->ndim)) {
		struct field untyped = *field;

		*field = *other;
		memcpy(field->name, untyped.name, sizeof(field->name));
		merged = merge_untyped(field, &untyped);
	} else {
		merged = other->untyped ? merge_untyped(field, other) : merge_types(field, other);
	}
	field->pickled = pickled;
	field->mixed |= mixed;
	field->limits = limits;
	return merged && (!optional || field_merge_absence(field));
}

bool field_merge_absence(struct field *field)
{
	if (field->rule == FIELD_FIXED || field->rule == FIELD_COLUMN)
		return field->optional;
	field->optional = true;
	if (field->rule == FIELD_JSON && !field->ragged && !field->ndim)
		field->dtype = RF_FLOAT64;
	else if (field->rule != FIELD_CLASS)
		field->ragged = true;
	return true;
}
