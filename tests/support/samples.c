#include "support/samples.h"

int try_open_dataset(const char *sources, const char *settings, struct rf_dataset **dataset)
{
	struct rf_options options = options_from(settings);
	const char *list[8];
	size_t count = 0;

	for (char *rest = (char *)text("%s", sources); rest && count < ARRAY_SIZE(list);)
		list[count++] = strsep(&rest, "|");
	return rf_dataset_open_sources(list, count, &options, dataset);
}

struct rf_dataset *open_dataset(const char *sources, const char *settings)
{
	struct rf_dataset *dataset;

	assert_ok(try_open_dataset(sources, settings, &dataset));
	return dataset;
}

int try_reading(const char *sources, const char *settings)
{
	struct rf_dataset *dataset = NULL;
	int err = try_open_dataset(sources, settings, &dataset);

	for (uint64_t i = 0; err == 0 && i < rf_dataset_sample_count(dataset); i++) {
		struct rf_batch *batch = NULL;

		err = rf_dataset_read(dataset, i, &batch);
		rf_batch_release(batch);
	}
	rf_dataset_close(dataset);
	return err;
}

struct sample_value read_value(struct rf_dataset *dataset, uint64_t index, const char *name)
{
	const struct rf_field *field;
	struct rf_batch *batch;
	struct sample_value value;
	const void *data;

	assert_ok(rf_dataset_read(dataset, index, &batch));
	field = rf_batch_field(batch, name);
	if (!field)
		fail_test("there is no field %s", name);
	data = rf_field_sample(field, 0, &value.size);
	assert_int_equal((uintptr_t)data % rf_dtype_size(field->dtype), 0);
	value.data = memcpy(keep_until_test_ends(calloc(1, value.size + 1)), data, value.size);
	value.type = text("%s%s", rf_dtype_name(field->dtype),
			  field->offsets && field->dtype != RF_TEXT ? "[]" : "");
	for (uint32_t dim = 0; dim < field->ndim; dim++)
		value.type = text("%s%c%lu%s", value.type, dim ? ',' : '[', field->shape[dim],
				  dim + 1 == field->ndim ? "]" : "");
	rf_batch_release(batch);
	return value;
}

void check_value(const char *file, int line, struct sample_value value, const char *type,
		 const void *data, size_t size)
{
	if (!same_text(value.type, type) || value.size != size)
		fail_at(file, line,
			text("expected %zu bytes of %s, got %zu of %s", size, type, value.size,
			     value.type));
	for (size_t at = 0; at < size; at++)
		if (((const uint8_t *)value.data)[at] != ((const uint8_t *)data)[at])
			fail_at(file, line,
				text("byte %zu is 0x%02x, not 0x%02x", at,
				     ((const uint8_t *)value.data)[at],
				     ((const uint8_t *)data)[at]));
}
