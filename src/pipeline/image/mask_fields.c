#include "pipeline/image/mask_fields.h"

#include "base/cleanup.h"
#include "format/images/annotations.h"
#include "pipeline/image/fields.h"
#include "pipeline/image/object_fields.h"

static bool is_array_of_ids(const struct field *field)
{
	return !field->ragged && field->dtype <= RF_FLOAT64 && field->ndim == 2 &&
	       field_bytes(field) && field->shape[0] * field->shape[1] <= MAX_PIXELS;
}

static int add_mask(mask_fields *masks, struct schema *schema, long column)
{
	const struct field *field = schema_field(schema, (size_t)column);
	uint32_t annotation = column_annotation(schema, column);

	if (schema->entries.at[column].is_claimed)
		return 0;
	if (!field->opaque && !is_array_of_ids(field))
		return fail(EINVAL,
			    "masks: %s is %s, but masks are encoded images, or [h,w] arrays",
			    field->name, field_phrase(field).text);
	schema->entries.at[column].is_claimed = true;
	return vec_push(masks,
			(struct mask_field){ annotation == ANNOTATION_MASKS	   ? MASK_OF_OBJECTS
					     : annotation == ANNOTATION_CLASS_MASK ? MASK_OF_CLASSES
					     : field->opaque			   ? MASK_FILE
										   : MASK_ARRAY,
					     column });
}

int mask_fields_find(mask_fields *masks, struct schema *schema, const char *list)
{
	scoped(strings_free) string_vec names = { 0 };
	int err = list ? strings_split(&names, list) : 0;

	for (size_t i = 0; err == 0 && i < names.count; i++) {
		long column = column_need(schema, "masks", names.at[i]);

		err = column < 0 ? (int)column : add_mask(masks, schema, column);
	}
	for (long column = 0; err == 0 && column < (long)schema->dataset->columns.count; column++)
		if (column_annotation(schema, column) >= ANNOTATION_MASKS)
			err = add_mask(masks, schema, column);
	return err;
}

int mask_fields_bind(mask_fields *masks, struct schema *schema, const struct image_output *image,
		     enum rf_dtype dtype)
{
	vec_each (it, masks) {
		struct field dense = { .dtype = dtype,
				       .ndim = 2,
				       .shape = { image->size.height, image->size.width } };
		bool is_of_objects = it->kind == MASK_OF_OBJECTS;
		int err;

		schema->has_unknown_sizes |= is_of_objects;
		if (is_of_objects || image->is_ragged) {
			err = shaped_replace(&it->output, schema, it->column,
					     is_of_objects ? RF_UINT8 : dtype, 2 + is_of_objects);
		} else {
			it->output = (struct shaped){ schema_replace(schema, (size_t)it->column,
								     dense, FROM_SAMPLE_STEP),
						      NO_FIELD };
			err = (int)MIN(it->output.values, 0);
		}
		if (err < 0)
			return err;
	}
	return 0;
}

static int open_outlines(const struct mask_field *it, const struct draft *draft, size_t row,
			 struct outlines *outlines)
{
	struct slice value = draft_value(&draft->fields.at[it->column], row);

	return outlines_open(outlines, value.data, value.size);
}

static size_t count_objects(struct outlines outlines, const struct objects *left)
{
	size_t count = 0;

	while (!left && outlines_take(&outlines, &(struct outline){ 0 }))
		count++;
	return left ? left->boxes.count : count;
}

int mask_fields_plan(const mask_fields *masks, struct draft *draft, size_t row,
		     const struct moved_image *image)
{
	vec_each (it, masks) {
		struct outlines outlines;
		int err = it->kind == MASK_OF_OBJECTS ? open_outlines(it, draft, row, &outlines)
						      : 0;

		if (err < 0)
			return err;
		if (it->output.dims != NO_FIELD)
			output_plan(draft, it->output.values, row,
				    (uint64_t)image->size.width * image->size.height *
					    (it->kind == MASK_OF_OBJECTS
						     ? count_objects(outlines, image->left)
						     : 1));
	}
	return 0;
}

void mask_fields_reshape(const mask_fields *masks, struct draft *draft, struct size room)
{
	vec_each (it, masks)
		if (it->output.dims == NO_FIELD)
			output_reshape(draft, it->output.values, 2,
				       (uint64_t[]){ room.height, room.width });
}

/* Moving a mask moves the boxes again, and leaves them the same. */
static int write_objects(const struct mask_field *it, const struct draft *draft, size_t row,
			 const struct moved_image *image)
{
	size_t area = (size_t)image->size.width * image->size.height, count;
	struct outlines outlines;
	int err = open_outlines(it, draft, row, &outlines);
	uint8_t *to;

	if (err < 0)
		return err;
	count = count_objects(outlines, image->left);
	to = shaped_begin(&it->output, draft, row,
			  (uint64_t[]){ count, image->size.height, image->size.width });
	for (size_t first = 0; err == 0 && first < count; first += OBJECTS_IN_A_MASK) {
		size_t now = MIN(count - first, OBJECTS_IN_A_MASK);
		uint32_t numbers[OBJECTS_IN_A_MASK];
		struct mask mask;

		for (size_t i = 0; i < now; i++)
			numbers[i] = image->left ? image->left->boxes.at[first + i].number
						 : (uint32_t)(first + i);
		err = mask_of_objects(image->source->scratch, &outlines, numbers, now, &mask)
			      ?: chain_move_mask(image->chain, image->source, image->key, &mask);
		if (err == 0)
			mask_store_objects(&mask.picture, now, to + first * area);
	}
	return err;
}

static int read_ids(const struct mask_field *it, const struct draft *draft, size_t row,
		    struct image_scratch *scratch, struct mask *mask)
{
	const struct layout_field *layout = &draft->fields.at[it->column].layout;
	struct slice value = draft_value(&draft->fields.at[it->column], row);
	struct outlines outlines;

	if (it->kind == MASK_FILE)
		return mask_decode(scratch, value.data, value.size, mask);
	if (it->kind == MASK_OF_CLASSES)
		return open_outlines(it, draft, row, &outlines)
			       ?: mask_of_classes(scratch, &outlines, mask);
	return mask_from_array(
		scratch, value.data, layout->dtype,
		(struct size){ (uint32_t)layout->shape[1], (uint32_t)layout->shape[0] }, mask);
}

static int write_ids(const struct mask_field *it, const struct draft *draft, size_t row,
		     const struct moved_image *image)
{
	const struct layout_field *layout = &draft->fields.at[it->output.values].layout;
	struct size room = { (uint32_t)layout->shape[1], (uint32_t)layout->shape[0] };
	struct mask mask;

	if (it->output.dims != NO_FIELD) {
		room = image->size;
		shaped_begin(&it->output, draft, row, (uint64_t[]){ room.height, room.width });
	}
	return read_ids(it, draft, row, image->source->scratch, &mask)
		       ?: chain_move_mask(image->chain, image->source, image->key, &mask)
		       ?: mask_store_ids(&mask.picture, output_of(draft, it->output.values, row), layout->dtype, room);
}

int mask_fields_write(const mask_fields *masks, const struct draft *draft, size_t row,
		      const struct moved_image *image)
{
	vec_each (it, masks) {
		int err = (it->kind == MASK_OF_OBJECTS ? write_objects : write_ids)(it, draft, row,
										    image);

		if (err < 0)
			return fail_within(err, "%s", draft->fields.at[it->column].layout.name);
	}
	return 0;
}
