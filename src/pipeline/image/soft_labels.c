#include "pipeline/image/soft_labels.h"

#include "base/convert.h"
#include "op/augment/mixing.h"
#include "pipeline/image/fields.h"

int soft_labels_bind(struct soft_labels *it, struct schema *schema, const struct mixing *mixing)
{
	static const char *const names[] = {
		"label", "cls", "target", "class", "image/class/label", "labels", "y"
	};
	const string_vec *classes = dataset_classes(schema->dataset);
	const struct field *field;

	it->mixing = *mixing;
	for (size_t i = 0; it->column == NO_FIELD && i < ARRAY_SIZE(names); i++)
		it->column = column_find(schema, names[i]);
	if (it->column == NO_FIELD)
		return fail(
			EINVAL,
			"mixup, cutmix and soft_labels need a field named label, cls or target");
	field = schema_field(schema, (size_t)it->column);
	if (field->ragged || field->dtype > RF_FLOAT64 ||
	    field_bytes(field) != rf_dtype_size(field->dtype))
		return fail(EINVAL, "%s is %s, but soft labels are made of one class's number",
			    field->name, field_phrase(field).text);
	it->mixing.num_classes = mixing->num_classes ?: classes ? (uint32_t)classes->count : 0;
	if (!it->mixing.num_classes)
		return fail(EINVAL, "the data doesn't say how many classes it has; add an op such "
				    "as soft_labels(1000)");
	it->output = schema_replace(schema, (size_t)it->column,
				    (struct field){ .dtype = RF_FLOAT32,
						    .ndim = 1,
						    .shape = { it->mixing.num_classes } },
				    FROM_BATCH_STEP);
	return (int)MIN(it->output, 0);
}

/* -1 if it is no class. */
static int64_t label_of(const struct soft_labels *it, const struct draft *draft, size_t row)
{
	const struct draft_field *field = &draft->fields.at[it->column];
	int64_t label;

	if (convert_numbers(&label, RF_INT64, draft_value(field, row).data, field->layout.dtype, 1,
			    true) < 0)
		return -1;
	return (uint64_t)label < it->mixing.num_classes ? label : -1;
}

int soft_labels_check(const struct soft_labels *it, const struct draft *draft, size_t row)
{
	if (it->column == NO_FIELD || label_of(it, draft, row) >= 0)
		return 0;
	return fail(EINVAL,
		    "its label isn't a class from 0 to %u; soft_labels sets how many there are",
		    it->mixing.num_classes - 1);
}

void soft_labels_write(const struct soft_labels *it, struct draft *draft,
		       const struct tensor *images)
{
	struct rng rng = { key_derive(draft_key(draft, 0, KEY_FOR_BATCH),
				      (uint64_t)draft->indices.positions.at[0]) };
	size_t rows = draft_samples(draft);
	double share = mix_images(&it->mixing, images, rows, &rng);

	for (size_t row = 0; row < rows; row++)
		mix_labels(&it->mixing, label_of(it, draft, row),
			   label_of(it, draft, rows - 1 - row), share,
			   (float *)draft_value(&draft->fields.at[it->output], row).data);
}
