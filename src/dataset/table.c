#include "dataset/table.h"

#include "base/cleanup.h"

#define JOIN_HINT "to join files as fields, give each as NAME=PATH"

static long find_field(const struct table *table, const struct field *field, size_t hint)
{
	long found = fields_find(&table->fields, field->name, strlen(field->name), hint);

	for (size_t i = 0; found < 0 && field->rule == FIELD_COLUMN && i < table->fields.count; i++)
		if (same_text_in_any_case(table->fields.at[i].name, field->name))
			found = (long)i;
	return found;
}

/* As between a file's records: `dtype` or `fields` may yet settle it. */
static void merge_or_mix(struct field *field, const struct field *other)
{
	struct field alike = *other;

	if (field_merge(field, other))
		return;
	field->mixed = true;
	alike.dtype = field->dtype;
	field_merge(field, &alike);
}

static int merge_field(struct table *table, const struct field *field, uint32_t *number)
{
	long found = find_field(table, field, *number);
	const char *first = table->shards.at[0].path;
	struct field merged = found < 0 ? *field : table->fields.at[found];

	if (found < 0) {
		*number = (uint32_t)table->fields.count;
		if (!field_merge_absence(&merged))
			return fail(EINVAL, "it has a field named %s, but %s hasn't; " JOIN_HINT,
				    field->name, first);
		return fields_add(&table->fields, field->name, strlen(field->name), merged);
	}
	*number = (uint32_t)found;
	if (table->format == &format_tfrecord || table->format->columnar)
		merge_or_mix(&merged, field);
	else if (!field_merge(&merged, field))
		return fail(EINVAL, "it holds %s as %s, but %s holds %s as %s; " JOIN_HINT,
			    field->name, field_phrase(field).text, first, merged.name,
			    field_phrase(&table->fields.at[found]).text);
	table->fields.at[found] = merged;
	return 0;
}

static int merge_fields(struct table *table, struct shard *shard)
{
	scoped_free uint32_t *numbers = calloc(shard->fields.count + 1, sizeof(*numbers));
	scoped_free bool *present = calloc(table->fields.count + shard->fields.count + 1, 1);
	bool agree = true;

	if (!numbers || !present)
		return fail_no_memory();
	for (uint32_t i = 0; i < shard->fields.count; i++) {
		int err;

		numbers[i] = i;
		err = table->shards.count ? merge_field(table, &shard->fields.at[i], &numbers[i])
					  : vec_push(&table->fields, shard->fields.at[i]);
		if (err < 0)
			return err;
		present[numbers[i]] = true;
		agree &= numbers[i] == i;
	}
	for (size_t i = 0; table->shards.count && i < table->fields.count; i++)
		if (!present[i] && !field_merge_absence(&table->fields.at[i]))
			return fail(EINVAL, "it has no field named %s, but %s has; " JOIN_HINT,
				    table->fields.at[i].name, table->shards.at[0].path);
	if (!agree)
		shard->renumbering = take(numbers);
	return 0;
}

static bool is_array(const struct shard *shard)
{
	return (shard->format->is_array || shard->format->is_stream) && !shard->offsets.at &&
	       (shard->fields.count == 1 || (shard->format->columnar && shard->fields.count)) &&
	       !shard->fields.at[0].ragged && field_bytes(&shard->fields.at[0]) == shard->length;
}

/* A table's shard that has only its header is one line, and nothing shows it to be more. */
static const char *format_hint(const struct format_ops *one, const struct format_ops *other)
{
	if ((one == &format_lines && other == &format_csv) ||
	    (one == &format_csv && other == &format_lines))
		return "set format=csv if both are tables, or format=lines; " JOIN_HINT;
	return "give a pattern that matches one kind; " JOIN_HINT;
}

int table_add(struct table *table, struct shard *shard)
{
	int err;

	if (table->shards.count && shard->format != table->format)
		return fail(EINVAL, "it is %s, but %s is %s; %s", shard->format->name,
			    table->shards.at[0].path, table->format->name,
			    format_hint(shard->format, table->format));
	if (shard->count > INT64_MAX - table->samples)
		return fail(EOVERFLOW, "it takes the dataset past 2^63 samples");
	shard->first = table->samples;
	err = merge_fields(table, shard);
	if (err < 0 || (err = vec_push(&table->shards, *shard)) < 0)
		return err;
	table->format = shard->format;
	table->samples += shard->count;
	table->has_variants |= shard->variant != 0;
	table->is_array = (table->is_array || table->shards.count == 1) && is_array(shard) &&
			  !table->fields.at->mixed;
	*shard = (struct shard){ 0 };
	return 0;
}

void table_free(struct table *table)
{
	vec_each (shard, &table->shards)
		shard_free(shard);
	vec_free(&table->shards);
	vec_free(&table->fields);
	strings_free(&table->classes);
	free((void *)table->wanted);
}
