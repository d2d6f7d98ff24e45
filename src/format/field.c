#include "format/field.h"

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
	for (uint32_t dim = 0; dim < field->ndim; dim++)
		text_append(phrase.text, sizeof(phrase.text), "%s%lu%s", dim ? "," : "[",
			    field->shape[dim], dim + 1 == field->ndim ? "]" : "");
	return phrase;
}

bool field_merge(struct field *field, const struct field *other)
{
	if (!same_text(field->name, other->name) || field->dtype != other->dtype)
		return false;
	if (field->ragged == other->ragged && field->ndim == other->ndim &&
	    memcmp(field->shape, other->shape, field->ndim * sizeof(field->shape[0])) == 0)
		return true;
	if (!field->may_turn_ragged)
		return false;
	field->ragged = true;
	field->ndim = 0;
	return true;
}
