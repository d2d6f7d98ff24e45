#include "pipeline/image/object_fields.h"

#include <math.h>

#include "base/cleanup.h"
#include "base/convert.h"
#include "codec/codec.h"
#include "format/images/annotations.h"
#include "format/words.h"
#include "pipeline/image/fields.h"

/* A share beyond this is a number of pixels. */
#define MAX_RELATIVE 4

static const struct format_ops *format_of(const struct schema *schema, long column)
{
	return schema->dataset->tables.at[schema->dataset->columns.at[column].table].format;
}

uint32_t column_annotation(const struct schema *schema, long column)
{
	const struct format_ops *format = format_of(schema, column);

	return format == &format_coco || format == &format_yolo
		       ? schema->dataset->columns.at[column].value
		       : ANNOTATION_IMAGE;
}

static long find_annotation(const struct schema *schema, uint32_t which)
{
	for (long column = 0; column < (long)schema->dataset->columns.count; column++)
		if (column_annotation(schema, column) == which)
			return column;
	return NO_FIELD;
}

static bool is_numbers(const struct field *field)
{
	return field->dtype <= RF_FLOAT64 && !field->opaque && (field->ragged || field->ndim);
}

static int claim_numbers(struct schema *schema, const char *option, long column)
{
	const struct field *field = schema_field(schema, (size_t)column);

	if (!is_numbers(field))
		return fail(EINVAL, "%s: %s is %s, and not a list of numbers", option, field->name,
			    field_phrase(field).text);
	if (!schema->entries.at[column].is_delivered)
		return fail(EINVAL,
			    "pad would pad %s before it follows the image; name the fields to pad",
			    field->name);
	if (schema->entries.at[column].is_claimed)
		return fail(EINVAL, "%s: %s is named twice", option, field->name);
	schema->entries.at[column].is_claimed = true;
	return 0;
}

/* The sizes of the inner lists, which the result's shape replaces. */
static void hide_lengths(struct schema *schema, long column)
{
	struct field name = field_named_after(
		(struct field){ 0 }, schema_field(schema, (size_t)column)->name, ".lengths");
	long lengths = column_find(schema, name.name);

	if (lengths != NO_FIELD)
		schema_hide(schema, (size_t)lengths);
}

static int find_points(struct object_fields *it, struct schema *schema, const char *option)
{
	scoped_free char *name = strdup(option ?: "");
	char *colon = name ? strrchr(name, ':') : NULL;
	const struct field *field;

	if (!name)
		return fail_no_memory();
	if (colon)
		*colon++ = '\0';
	it->points = option ? column_need(schema, "keypoints", name)
			    : find_annotation(schema, ANNOTATION_KEYPOINTS);
	if (it->points < 0)
		return option ? (int)it->points : 0;
	field = schema_field(schema, (size_t)it->points);
	it->point_size = colon ? 2U * same_text(colon, "2") + 3U * same_text(colon, "3")
			 : column_annotation(schema, it->points) ? 3
			 : field->ndim > 1 ? (uint32_t)MIN(field->shape[field->ndim - 1], 4)
					   : 0;
	if (it->point_size != 2 && it->point_size != 3)
		return fail(EINVAL,
			    "keypoints: give %s:2 if each is x and y, or %s:3 if it has a "
			    "visibility too",
			    field->name, field->name);
	hide_lengths(schema, it->points);
	return claim_numbers(schema, "keypoints", it->points);
}

static int read_mirror_order(struct object_fields *it, const char *list)
{
	scoped(strings_free) string_vec items = { 0 };
	int err = it->points == NO_FIELD
			  ? fail(EINVAL, "flip_keypoints is set, but keypoints isn't")
			  : strings_split(&items, list);
	bool is_sound = items.count <= MAX_KEYPOINTS;

	vec_each (item, &items) {
		const char *text = *item;
		uint64_t number = 0;

		is_sound &= text_take_number(&text, &number) && !*text && number < items.count;
		err = err ?: vec_push(&it->mirror_order, (uint16_t)number);
	}
	for (size_t i = 0; err == 0 && is_sound && i < items.count; i++)
		is_sound = it->mirror_order.at[it->mirror_order.at[i]] == i;
	return err
		       ?: is_sound
			  ? 0
			  : fail(EINVAL,
				 "flip_keypoints must say which each swaps with, as 0,2,1 does");
}

static int settle_format(struct object_fields *it, const struct schema *schema,
			 enum box_format given)
{
	const struct format_ops *format = format_of(schema, it->boxes);
	enum box_format own = format == &format_coco ? BOXES_XYXY
			      : format == &format_yolo || format == &format_recordio
				      ? BOXES_RELATIVE_XYXY
				      : BOXES_AUTO;

	if (given && column_annotation(schema, it->boxes))
		return fail(EINVAL,
			    "box_format is set, but %s's boxes have a form of their own; the op "
			    "boxes_as gives another",
			    format->name);
	it->stored_as = given ?: own;
	return it->stored_as ? 0
			     : fail(EINVAL,
				    "%s could be corners, or a corner and a size as in COCO; set "
				    "box_format "
				    "to xyxy or xywh, or set boxes=none to leave them unmoved",
				    schema_field(schema, (size_t)it->boxes)->name);
}

static bool goes_with_boxes(const struct schema *schema, long boxes, long column)
{
	const struct field *field = schema_field(schema, (size_t)column);
	const char *own = schema_field(schema, (size_t)boxes)->name, *dot = strrchr(own, '.');
	size_t prefix = dot ? (size_t)(dot - own) + 1 : 0;

	if (column_annotation(schema, boxes))
		return is_numbers(field) && column_annotation(schema, column);
	if (format_of(schema, boxes) == &format_recordio)
		return text_ends_with(field->name, "box_classes");
	if (strncmp(field->name, own, prefix) != 0)
		return false;
	if (prefix && format_of(schema, boxes)->columnar)
		return field->ragged || field->ndim;
	return is_numbers(field) &&
	       is_one_of(lower_case(field->name + prefix, strlen(field->name + prefix)).text,
			 WORDS("label", "labels", "class", "classes", "category", "categories",
			       "category_id", "category_ids", "box_classes", "iscrowd", "area",
			       "areas", "difficult", "scores"));
}

static int add_label(struct object_fields *it, struct schema *schema, long column)
{
	const char *name = schema_field(schema, (size_t)column)->name;

	if (!is_numbers(schema_field(schema, (size_t)column)) ||
	    column_find(schema, field_named_after((struct field){ 0 }, name, ".lengths").name) !=
		    NO_FIELD)
		return fail(EINVAL,
			    "%s isn't one list of numbers, so it cannot lose values with the "
			    "boxes; leave it out with fields, or set box_labels",
			    name);
	return claim_numbers(schema, "box_labels", column)
		       ?: vec_push(&it->labels, (struct box_values){ column });
}

static int find_labels(struct object_fields *it, struct schema *schema, const char *list)
{
	scoped(strings_free) string_vec names = { 0 };
	int err = list && !same_text(list, "none") ? strings_split(&names, list) : 0;

	vec_each (name, &names) {
		long column = column_need(schema, "box_labels", *name);

		err = err ?: column < 0 ? (int)column : add_label(it, schema, column);
	}
	for (long column = 0; err == 0 && !list && column < (long)schema->dataset->columns.count;
	     column++) {
		const struct schema_entry *entry = &schema->entries.at[column];

		if (!entry->is_claimed && (entry->is_delivered || entry->replaced_by != NO_FIELD) &&
		    goes_with_boxes(schema, it->boxes, column))
			err = add_label(it, schema, column);
	}
	return err;
}

/* As in the metadata.jsonl of Hugging Face's image folders. */
static bool has_objects_as_text(struct schema *schema)
{
	long column = column_find(schema, "objects");

	return column != NO_FIELD && schema->entries.at[column].is_delivered &&
	       !is_numbers(schema_field(schema, (size_t)column));
}

int object_fields_find(struct object_fields *it, struct schema *schema,
		       const struct rf_options *options, bool finds_boxes)
{
	const struct named_options *named = named_options(options);
	int err = find_points(it, schema, named->keypoints);

	it->boxes = NO_FIELD;
	if (err < 0 ||
	    (named->flip_keypoints && (err = read_mirror_order(it, named->flip_keypoints)) < 0))
		return err;
	if (named->boxes && !same_text(named->boxes, "none") &&
	    (it->boxes = column_need(schema, "boxes", named->boxes)) < 0)
		return (int)it->boxes;
	if (!named->boxes && (it->boxes = find_annotation(schema, ANNOTATION_BOXES)) == NO_FIELD &&
	    (finds_boxes || named->box_format))
		it->boxes = column_find(schema, "objects.bbox");
	if (it->boxes == NO_FIELD && !named->boxes && finds_boxes && has_objects_as_text(schema))
		return fail(
			EINVAL,
			"objects is JSON text, whose boxes cannot follow the image; give them keys "
			"of their own and set boxes, or set boxes=none to leave them unmoved");
	if (it->boxes == NO_FIELD)
		return named->box_format || named->box_labels
			       ? fail(EINVAL, "%s is set, but boxes isn't",
				      named->box_format ? "box_format" : "box_labels")
			       : 0;
	hide_lengths(schema, it->boxes);
	return claim_numbers(schema, "boxes", it->boxes)
		       ?: settle_format(it, schema, named->box_format) ?: find_labels(it, schema, named->box_labels);
}

int object_fields_bind(struct object_fields *it, struct schema *schema, enum box_format wanted)
{
	int err = it->boxes == NO_FIELD
			  ? 0
			  : shaped_replace(&it->box_output, schema, it->boxes, RF_FLOAT32, 2);

	it->wanted_as = wanted;
	schema->has_unknown_sizes |= has_objects(it);
	if (err == 0 && it->points != NO_FIELD)
		err = shaped_replace(&it->point_output, schema, it->points, RF_FLOAT32,
				     2 + (it->boxes != NO_FIELD));
	vec_each (label, &it->labels) {
		struct field field = { .dtype = schema_field(schema, (size_t)label->column)->dtype,
				       .ragged = true };

		label->output = schema_replace(schema, (size_t)label->column, field,
					       FROM_SAMPLE_STEP);
		err = err ?: (int)MIN(label->output, 0);
	}
	return err;
}

void object_fields_free(struct object_fields *it)
{
	vec_free(&it->mirror_order);
	vec_free(&it->labels);
}

void given_objects_free(struct given_objects *given)
{
	objects_free(&given->objects);
	vec_free(&given->numbers);
}

static int read_numbers(const struct draft_field *field, size_t row, size_t group,
			struct given_objects *given)
{
	size_t count = draft_value_length(field, row);

	if (count % group)
		return fail(EBADMSG, "its %s has %zu numbers, which aren't groups of %zu",
			    field->layout.name, count, group);
	return vec_resize(&given->numbers, count)
		       ?: !count ? 0
				 : convert_numbers(given->numbers.at, RF_FLOAT64,
						   draft_value(field, row).data,
						   field->layout.dtype, count, false);
}

static int read_boxes(const struct object_fields *it, const struct draft *draft, size_t row,
		      struct given_objects *given)
{
	const struct draft_field *field = &draft->fields.at[it->boxes];
	int err = read_numbers(field, row, 4, given);

	given->count = given->numbers.count / 4;
	for (size_t i = 0; err == 0 && i < given->count; i++) {
		struct box box = box_read(given->numbers.at + 4 * i, it->stored_as);

		box.number = (uint32_t)i;
		if (!isfinite(box.left + box.top + box.right + box.bottom))
			return fail(EBADMSG, "its box %zu isn't finite", i);
		if (given->objects.is_relative && MAX(box.right, box.bottom) > MAX_RELATIVE)
			return fail(
				EINVAL,
				"its %s are in pixels, and not shares of the sides; set box_format",
				field->layout.name);
		if (it->stored_as == BOXES_XYXY && (box.right < box.left || box.bottom < box.top) &&
		    !column_annotation(draft->schema, it->boxes))
			return fail(EBADMSG,
				    "its box %zu ends before it begins; is box_format right?", i);
		err = vec_push(&given->objects.boxes, box);
	}
	return err;
}

static int check_count(const struct draft_field *field, size_t count, size_t boxes)
{
	if (boxes ? count && count % boxes == 0 : !count)
		return 0;
	return fail(EBADMSG,
		    "it has %zu boxes, but %zu %s; if those aren't for each box, set box_labels",
		    boxes, count, field->layout.name);
}

static int read_points(const struct object_fields *it, const struct draft *draft, size_t row,
		       struct given_objects *given)
{
	const struct draft_field *field = &draft->fields.at[it->points];
	int err = read_numbers(field, row, it->point_size, given);
	size_t count = given->numbers.count / it->point_size;

	if (err < 0 ||
	    (it->boxes != NO_FIELD && (err = check_count(field, count, given->count)) < 0))
		return err;
	for (const double *at = given->numbers.at; err == 0 && given->objects.points.count < count;
	     at += it->point_size)
		err = vec_push(&given->objects.points,
			       (struct keypoint){ at[0], at[1], it->point_size == 3 ? at[2] : 1 });
	if (it->mirror_order.count) {
		given->mirror_order = (const uint8_t *)it->mirror_order.at;
		given->points_each = it->mirror_order.count;
	}
	if (!given->mirror_order)
		given->points_each = count / MAX(given->count, 1);
	if (count && (it->boxes == NO_FIELD ? count % MAX(given->points_each, 1)
					    : count != given->count * given->points_each))
		return fail(EINVAL,
			    "it has %zu keypoints, but flip_keypoints has %zu for each object",
			    count, given->points_each);
	return err;
}

int object_fields_read(const struct object_fields *it, const struct draft *draft, size_t row,
		       struct given_objects *given)
{
	const struct dataset *dataset = draft->schema->dataset;
	long column = it->boxes == NO_FIELD ? it->points : it->boxes;
	uint64_t sample = (uint64_t)draft->indices.samples.at[row];
	const struct shard *shard =
		table_shard(&dataset->tables.at[dataset->columns.at[column].table], sample);
	struct annotations annotations = annotations_of(shard, sample - shard->first);
	int err;

	given->objects.boxes.count = given->objects.points.count = given->count = 0;
	given->objects.is_relative = box_format_is_relative(it->stored_as);
	given->objects.is_upright = shard->format == &format_yolo;
	given->objects.declared = annotations.header.size;
	given->points_each = annotations.header.keypoints;
	given->mirror_order = given->points_each ? annotations.mirror_order : NULL;
	err = it->boxes == NO_FIELD ? 0 : read_boxes(it, draft, row, given);
	vec_each (label, &it->labels) {
		const struct draft_field *field = &draft->fields.at[label->column];

		err = err ?: check_count(field, draft_value_length(field, row), given->count);
	}
	return err < 0 || it->points == NO_FIELD ? err : read_points(it, draft, row, given);
}

static size_t points_left(const struct object_fields *it, const struct given_objects *given,
			  const struct objects *left)
{
	return it->boxes == NO_FIELD ? left->points.count : left->boxes.count * given->points_each;
}

void object_fields_plan(const struct object_fields *it, struct draft *draft, size_t row,
			const struct given_objects *given, const struct objects *left)
{
	if (it->boxes != NO_FIELD)
		output_plan(draft, it->box_output.values, row, 4 * left->boxes.count);
	if (it->points != NO_FIELD)
		output_plan(draft, it->point_output.values, row, 3 * points_left(it, given, left));
	vec_each (label, &it->labels)
		output_plan(draft, label->output, row,
			    draft_value_length(&draft->fields.at[label->column], row) /
				    MAX(given->count, 1) * left->boxes.count);
}

static void write_points(const struct object_fields *it, const struct draft *draft, size_t row,
			 const struct given_objects *given, const struct objects *left)
{
	size_t each = given->points_each, count = points_left(it, given, left);
	float *to = shaped_begin(&it->point_output, draft, row,
				 it->boxes == NO_FIELD
					 ? (uint64_t[]){ count, 3, 0 }
					 : (uint64_t[]){ left->boxes.count, each, 3 });

	for (size_t i = 0; to && i < count; i++) {
		size_t object = it->boxes == NO_FIELD ? i / each : left->boxes.at[i / each].number;
		size_t nth = left->is_mirrored && given->mirror_order
				     ? load_le16(given->mirror_order + 2 * (i % each))
				     : i % each;
		const struct keypoint *point = &left->points.at[object * each + MIN(nth, each - 1)];

		*to++ = (float)point->x;
		*to++ = (float)point->y;
		*to++ = (float)point->visibility;
	}
}

int object_fields_check(const struct object_fields *it, const struct given_objects *given,
			const struct objects *left)
{
	if (it->points == NO_FIELD || !left->is_mirrored || !given->mirror_order ||
	    load_le16(given->mirror_order) != NO_MIRROR_ORDER)
		return 0;
	return fail(EINVAL, "its categories name different keypoints, so no one order mirrors "
			    "them; leave flip out, or set flip_keypoints");
}

void object_fields_write(const struct object_fields *it, const struct draft *draft, size_t row,
			 const struct given_objects *given, const struct objects *left,
			 struct size size)
{
	float *boxes = it->boxes == NO_FIELD ? NULL
					     : shaped_begin(&it->box_output, draft, row,
							    (uint64_t[]){ left->boxes.count, 4 });

	for (size_t i = 0; boxes && i < left->boxes.count; i++) {
		box_write(&left->boxes.at[i], it->wanted_as, size, boxes + 4 * i);
		vec_each (label, &it->labels) {
			struct slice from = draft_value(&draft->fields.at[label->column], row);
			size_t each = from.size / given->count;

			memcpy((uint8_t *)output_of(draft, label->output, row) + i * each,
			       from.data + left->boxes.at[i].number * each, each);
		}
	}
	if (it->points != NO_FIELD)
		write_points(it, draft, row, given, left);
}
