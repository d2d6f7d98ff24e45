#include "format/columnar/record.h"

#include <math.h>

#include "base/convert.h"
#include "base/dtype.h"
#include "base/utf8.h"

static const uint64_t zero = 0, one = 1;

struct row {
	struct value values;
	struct value nulls[MAX_LEVELS + 1]; /* with no data where nothing is null */
	struct value lengths[MAX_LEVELS + 1];
};

static int add_field(field_vec *fields, const struct leaf *leaf, struct phrase suffix,
		     struct field field)
{
	char name[FIELD_NAME_MAX + sizeof(suffix)];

	snprintf(name, sizeof(name), "%s%s", leaf->name, suffix.text);
	return fields_add(fields, name, strlen(name), field);
}

/* Strings that lie end to end are bytes, since their lengths count those. */
static struct field field_of_values(const struct leaf_type *type,
				    const struct column_summary *summary)
{
	struct field field = { .dtype = type->dtype,
			       .rule = FIELD_LIST,
			       .ndim = type->levels,
			       .untyped = type->is_untyped && !type->levels };

	if (type->kind != LEAF_NUMBER)
		return type->kind == LEAF_TEXT && !type->levels ? text_field(FIELD_LIST)
								: bytes_field(FIELD_LIST);
	for (uint32_t level = 0; level < type->levels; level++) {
		field.shape[level] = summary->shape[level];
		field.ragged |= !summary->shape[level];
	}
	field.ndim = field.ragged ? 1 : field.ndim;
	return field;
}

int column_add_fields(const struct leaf *leaf, const struct column_summary *summary,
		      field_vec *fields)
{
	int err = add_field(fields, leaf, (struct phrase){ "" },
			    field_of_values(&leaf->type, summary));

	for (uint32_t level = 0; err == 0 && level <= leaf->type.levels; level++)
		err = add_field(fields, leaf,
				level ? phrase_of(".null.%u", level) : phrase_of(".null"),
				(struct field){ "", RF_BOOL, FIELD_LIST, .ragged = level });
	for (uint32_t within = counted_levels(&leaf->type); err == 0 && within--;)
		err = add_field(fields, leaf,
				within > 1 ? phrase_of(".counts.%u", within)
					   : phrase_of("%s", within ? ".counts" : ".lengths"),
				(struct field){ "", RF_INT64, FIELD_LIST, .ragged = true });
	return err;
}

bool column_can_parse(const struct shard *shard)
{
	const struct column_notes *notes = column_notes(shard);
	const struct leaf_type *type = &notes->type;

	if (!shard->fields.count)
		return !shard->notes.count || !shard->notes.at[shard->notes.count - 1];
	return shard->notes.count >= sizeof(*notes) && type->kind <= LEAF_BYTES &&
	       type->levels <= MAX_LEVELS && type->dtype <= RF_FLOAT64 && !type->unit[2] &&
	       shard->fields.count == lengths_field(type, counted_levels(type)) + 1 &&
	       (!notes->sizes || notes->sizes == shard->count) &&
	       notes->sizes <= (shard->notes.count - sizeof(*notes)) / sizeof(uint32_t) &&
	       (!column_classes(shard).count || !shard->notes.at[shard->notes.count - 1]);
}

static uint32_t listed_size(const struct shard *shard, uint64_t record)
{
	return ((const uint32_t *)(column_notes(shard) + 1))[record];
}

void column_locate(const struct shard *shard, uint64_t record, const struct field *const *wanted,
		   struct extent *extent)
{
	if (shard_is_grouped(shard))
		*extent = (struct extent){
			extent->file, "", 0,
			MIN(shard->groups.at->decoded_size / shard->groups.at->rows, RECORD_MAX)
		};
	else if (shard->fields.count && column_notes(shard)->sizes)
		extent->size = listed_size(shard, record) & ~DESCRIBED;
}

static bool take_from_end(struct value *rest, uint64_t count, enum rf_dtype dtype,
			  struct value *part)
{
	uint64_t size = count * rf_dtype_size(dtype);

	if (size > rest->size)
		return false;
	rest->size -= size;
	*part = (struct value){ (const uint8_t *)rest->data + rest->size, size, dtype };
	return true;
}

static bool take_description(const struct leaf_type *type, struct row *row)
{
	struct value *rest = &row->values, has_nulls, counts;
	uint32_t items[MAX_LEVELS + 1] = { 1 };

	if (!take_from_end(rest, 1, RF_UINT8, &has_nulls) ||
	    !take_from_end(rest, type->levels, RF_UINT32, &counts))
		return false;
	memcpy(items + 1, counts.data, counts.size);
	for (uint32_t level = counted_levels(type); level; level--)
		if (!take_from_end(rest, items[level], RF_INT64, &row->lengths[level]))
			return false;
	for (uint32_t level = type->levels; level; level--) {
		struct value *nulls = &row->nulls[level];

		if (*(const uint8_t *)has_nulls.data &&
		    !take_from_end(rest, items[level], RF_BOOL, nulls))
			return false;
		if (!nulls->size || !memchr(nulls->data, true, nulls->size))
			*nulls = (struct value){ NULL, items[level] };
	}
	return type->kind != LEAF_NUMBER ||
	       rest->size == items[type->levels] * rf_dtype_size(rest->dtype);
}

static bool take_row(const struct shard *shard, struct record record, struct row *row)
{
	const struct leaf_type *type = &column_notes(shard)->type;
	enum rf_dtype dtype = shard->fields.at->dtype;
	size_t width = rf_dtype_size(dtype);
	bool is_described = shard_is_grouped(shard)
				    ? record.size && record.data[--record.size]
				    : column_notes(shard)->sizes &&
					      listed_size(shard, record.number) & DESCRIBED;

	row->values = (struct value){ record.data, record.size, dtype };
	row->nulls[0] = (struct value){ NULL, 1 };
	for (uint32_t level = 1; level <= type->levels; level++)
		row->nulls[level] = row->lengths[level] = (struct value){ .dtype = RF_INT64 };
	if (!is_described) {
		row->nulls[type->levels].size = type->levels ? record.size / width : 1;
		return record.size % width == 0;
	}
	if (record.size)
		return take_description(type, row);
	row->nulls[0] = (struct value){ &one, 1, RF_BOOL };
	if (type->kind == LEAF_NUMBER && !type->levels)
		row->values = (struct value){ &zero, MIN(width, sizeof(zero)), dtype };
	return true;
}

/* A null among text is empty, and has no number to convert. */
static int make_nans(struct value *values, const struct value *nulls, enum rf_dtype dtype,
		     byte_vec *scratch)
{
	size_t width = rf_dtype_size(dtype);
	int err = vec_reserve(scratch, nulls->size * width);

	if (err == 0 && values->size)
		err = convert_numbers(scratch->at, dtype, values->data, values->dtype, nulls->size,
				      false);
	for (size_t i = 0; err == 0 && i < nulls->size; i++)
		if (((const uint8_t *)nulls->data)[i])
			err = convert_numbers(scratch->at + i * width, dtype, &(double){ NAN },
					      RF_FLOAT64, 1, false);
	*values = (struct value){ scratch->at, nulls->size * width, dtype };
	return err;
}

/* A null reaches a batch only as NaN, or beside the field that marks it. */
static int settle_nulls(const struct shard *shard, struct row *row, struct sink *sink)
{
	const struct leaf_type *type = &column_notes(shard)->type;
	const struct field *wanted = sink->wanted ? sink->wanted[0] : NULL;

	if (wanted && shard->fields.at->untyped && row->nulls->data)
		row->values = (struct value){ &zero,
					      wanted->ragged ? 0 : rf_dtype_size(wanted->dtype),
					      wanted->dtype };
	for (uint32_t level = 0; wanted && level <= type->levels; level++) {
		if (!row->nulls[level].data)
			continue;
		if (level == type->levels && dtype_is_float(wanted->dtype) &&
		    (type->kind == LEAF_NUMBER || !level))
			return make_nans(&row->values, &row->nulls[level], wanted->dtype,
					 &sink->scratch);
		if (!sink_wants(sink, null_field(level)))
			return fail(EBADMSG, "its %s %s null", wanted->name,
				    level ? "holds a" : "is");
	}
	return 0;
}

static int put_nulls(struct sink *sink, uint32_t field, struct value nulls)
{
	if (!sink_wants(sink, field))
		return 0;
	if (!nulls.data) {
		if (vec_reserve(&sink->scratch, nulls.size + 1) < 0)
			return -ENOMEM;
		nulls = (struct value){ memset(sink->scratch.at, false, nulls.size), nulls.size,
					RF_BOOL };
	}
	return sink_put(sink, field, nulls);
}

int column_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	const struct leaf_type *type = &column_notes(shard)->type;
	struct row row;
	int err;

	if (!shard->fields.count)
		return 0;
	if (!take_row(shard, record, &row))
		return fail(EBADMSG, "its %s doesn't fit the index", shard->fields.at->name);
	if (type->kind == LEAF_TEXT && sink_wants(sink, 0) &&
	    utf8_valid_prefix(row.values.data, row.values.size) < row.values.size)
		return fail(EBADMSG, "its %s isn't UTF-8 text", shard->fields.at->name);
	err = settle_nulls(shard, &row, sink) ?: sink_put(sink, 0, row.values);
	for (uint32_t level = 0; err == 0 && level <= type->levels; level++)
		err = put_nulls(sink, null_field(level), row.nulls[level]);
	for (uint32_t level = 1; err == 0 && level <= counted_levels(type); level++)
		err = sink_put(sink, lengths_field(type, level), row.lengths[level]);
	return err;
}
