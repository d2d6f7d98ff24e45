#include "pipeline/image/fields.h"

#include "format/file_kind.h"

static bool is_channel_count(uint64_t extent)
{
	return extent == 1 || extent == 3 || extent == 4;
}

/* Whether the field could hold images. Raw ones are [h,w], [h,w,c] or else [c,h,w]. */
static bool find_layout(const struct field *field, struct image_input *layout)
{
	const uint64_t *shape = field->shape;
	bool planar = field->ndim == 3 && !is_channel_count(shape[2]);

	*layout = (struct image_input){ 0 };
	if (field->ragged)
		return field->opaque;
	if (field->dtype != RF_UINT8 || field->ndim < 2 || field->ndim > 3 ||
	    (planar && !is_channel_count(shape[0])) || !field_bytes(field) ||
	    shape[planar] * shape[planar + 1] > MAX_PIXELS)
		return false;
	layout->size = field_bytes(field);
	layout->raw_size = (struct size){ (uint32_t)shape[planar + 1], (uint32_t)shape[planar] };
	layout->raw_channels = field->ndim == 2 ? 1 : (uint32_t)shape[planar ? 0 : 2];
	layout->raw_is_planar = planar;
	return true;
}

static bool is_usual_name(const char *name)
{
	static const char *const names[] = { "image", "images", "img", "image/encoded" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (same_text_in_any_case(name, names[i]))
			return true;
	return field_is_extension(name, FILE_IMAGE) || text_ends_with(name, ".image");
}

/* An archive made from a folder has jpg for some samples and png for others. */
static bool are_alternatives(const struct image_field *it, const struct dataset *dataset)
{
	vec_each (number, &it->columns) {
		const struct field *field = &dataset->columns.at[*number].field;

		if (!field->optional || !field_is_extension(field->name, FILE_IMAGE))
			return false;
	}
	return true;
}

static int find_obvious(struct image_field *it, struct schema *schema)
{
	struct dataset *dataset = schema->dataset;
	char names[256] = "";

	for (int by_name = 1; by_name >= 0 && !it->columns.count; by_name--) {
		vec_each (column, &dataset->columns) {
			struct image_input layout;

			if ((by_name && !is_usual_name(column->field.name)) ||
			    schema->entries.at[column - dataset->columns.at].is_claimed ||
			    !find_layout(&column->field, &layout))
				continue;
			it->layout = layout;
			text_append(names, sizeof(names), "%s%s", *names ? ", " : "",
				    column->field.name);
			if (vec_push(&it->columns, (uint32_t)(column - dataset->columns.at)) < 0)
				return -ENOMEM;
		}
	}
	if (!it->columns.count)
		return fail(EINVAL, "image is set, but no field holds bytes, or uint8 [h,w], "
				    "[h,w,c] or [c,h,w]");
	if (it->columns.count == 1)
		return 0;
	if (!are_alternatives(it, dataset))
		return fail(EINVAL,
			    "any of %s could be the image; set image_field, or name masks in masks",
			    names);
	strcpy(dataset->columns.at[it->columns.at[0]].field.name, "image");
	return 0;
}

int column_check_is_single(const struct dataset *dataset, uint32_t number, const char *kind)
{
	const struct column *column = &dataset->columns.at[number];
	const field_vec *fields = &dataset->tables.at[column->table].fields;
	char name[FIELD_NAME_MAX + sizeof(".lengths")];

	snprintf(name, sizeof(name), "%s.lengths", fields->at[column->value].name);
	if (column->field.opaque && fields_find(fields, name, strlen(name), 0) >= 0)
		return fail(EINVAL, "%s ops take one %s for each sample, but %s has a list", kind,
			    same_text(kind, "image") ? kind : "file", column->field.name);
	return 0;
}

static bool is_of_folder(const struct dataset *dataset, const struct column *column,
			 const char *name)
{
	const struct table *table = &dataset->tables.at[column->table];

	return !table->part && !column->value && shard_lists_files(table->shards.at) &&
	       same_text(table->name, name);
}

long column_find(struct schema *schema, const char *name)
{
	struct dataset *dataset = schema->dataset;

	vec_each (column, &dataset->columns)
		if (same_text_in_any_case(column->field.name, name))
			return column - dataset->columns.at;
	vec_each (column, &dataset->columns) {
		if (!is_of_folder(dataset, column, name))
			continue;
		snprintf(column->field.name, FIELD_NAME_MAX, "%s", name);
		vec_each (label, &dataset->columns)
			if (label->table == column->table && label->value && !label->is_named &&
			    dataset->tables.at[label->table].format == &format_folder &&
			    !dataset->tables.at[label->table].classes.count)
				schema_hide(schema, (size_t)(label - dataset->columns.at));
		return column - dataset->columns.at;
	}
	return NO_FIELD;
}

long column_need(struct schema *schema, const char *option, const char *name)
{
	long column = column_find(schema, name);

	return column == NO_FIELD
		       ? fail(EINVAL, "%s: the data has no field named %s, or fields leaves it out",
			      option, name)
		       : column;
}

bool column_holds_images(const struct schema *schema, long column)
{
	return column != NO_FIELD && !schema->entries.at[column].is_claimed &&
	       find_layout(schema_field(schema, (size_t)column), &(struct image_input){ 0 });
}

static int find_named(struct image_field *it, struct schema *schema, const char *name)
{
	long column = column_need(schema, "image_field", name);

	if (column < 0)
		return (int)column;
	if (schema->entries.at[column].is_claimed)
		return fail(EINVAL, "image_field: %s is also named as a mask", name);
	if (!find_layout(schema_field(schema, (size_t)column), &it->layout))
		return fail(EINVAL,
			    "image_field: %s is %s, but images are encoded bytes, or uint8 "
			    "[h,w], [h,w,c] or [c,h,w]",
			    name, field_phrase(schema_field(schema, (size_t)column)).text);
	return vec_push(&it->columns, (uint32_t)column);
}

int image_field_find(struct image_field *it, struct schema *schema, const char *name)
{
	return (name ? find_named(it, schema, name) : find_obvious(it, schema))
		       ?: column_check_is_single(schema->dataset, it->columns.at[0], "image");
}

int image_field_read(const struct image_field *it, const struct draft *draft, size_t row,
		     struct image_input *input)
{
	*input = it->layout;
	input->size = 0;
	vec_each (column, &it->columns) {
		struct slice value = draft_value(&draft->fields.at[*column], row);

		if (value.size && input->size)
			return fail(EBADMSG, "it has a %s and another image; set image_field",
				    draft->fields.at[*column].layout.name);
		if (!input->size) {
			input->data = value.data;
			input->size = value.size;
		}
	}
	return 0;
}
