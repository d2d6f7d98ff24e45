/* Opens an input's files as a dataset, and checks what the public header promises of each batch. */
#include <stdio.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "base/text.h"
#include "base/utf8.h"
#include "format/field.h"
#include "fuzz/fuzz.h"

#define MAX_SAMPLES 24
#define TAR_BLOCK 512

/* All zero is the defaults. */
struct knobs {
	uint8_t flags;
	uint8_t settings[3]; /* each counts through the target's, from 1 */
	uint8_t fields;	     /* a bit for each */
	uint8_t typed, dtype;
};

enum {
	SKIP_DAMAGE = 1,
	LEAVE_CHECKSUMS = 2,
	SURVEY_ALL = 4,
	TWO_SOURCES = 8,
	THROUGH_LOADER = 16,
};

/* The `fields` and `dtype` options, which need the names that a first reading finds. */
struct choice {
	char fields[8 * (FIELD_NAME_MAX + 1)];
	char dtype[FIELD_NAME_MAX + 16];
};

static void put_masked_crc(uint8_t *data, size_t size)
{
	uint32_t crc = crc32c(0, data, size);

	crc = (crc >> 15 | crc << 17) + 0xa282ead8U;
	memcpy(data + size, &crc, sizeof(crc));
}

void mend_tfrecord(struct fuzz_part *file)
{
	for (uint64_t at = 0, length; range_fits(at, 12, file->size); at += length + 16) {
		length = load_u64(file->data + at);
		put_masked_crc(file->data + at, 8);
		if (!range_fits(at + 16, length, file->size))
			return;
		put_masked_crc(file->data + at + 12, length);
	}
}

/* Any block whose checksum begins as a number does is taken for a header. */
void mend_tar(struct fuzz_part *file)
{
	for (size_t at = 0; at + TAR_BLOCK <= file->size; at += TAR_BLOCK) {
		uint8_t *block = file->data + at;
		unsigned sum = 0;

		if (block[148] != '0')
			continue;
		memset(block + 148, ' ', 8);
		for (size_t i = 0; i < TAR_BLOCK; i++)
			sum += block[i];
		snprintf((char *)block + 148, 7, "%06o", sum);
	}
}

void mend_index(struct fuzz_part *file)
{
	if (file->size >= 16 && memcmp(file->data, "RFINDEX", 8) == 0)
		memcpy(file->data + 12, &(uint32_t){ crc32c(0, file->data + 16, file->size - 16) },
		       4);
}

/* An index whose checksum was mended can have bytes misread, so long as they are the batch's. */
static bool has_forged_index;

static void check_field(const struct rf_field *field, size_t samples)
{
	size_t element = rf_dtype_size(field->dtype);

	check(element && field->ndim <= RF_MAX_DIMS);
	check(field->offsets ? !field->ndim : field->dtype != RF_TEXT);
	check(field->offsets || (uintptr_t)field->data % 64 == 0);
	touch(field->data, field->bytes);
	for (size_t i = 0; i < samples; i++) {
		size_t size;
		const uint8_t *data = rf_field_sample(field, i, &size);

		check(range_fits((size_t)(data - (const uint8_t *)field->data), size,
				 field->bytes));
		if (has_forged_index)
			continue;
		check(size % element == 0 && (!size || (uintptr_t)data % MIN(element, 8) == 0));
		check(field->dtype != RF_TEXT || utf8_valid_prefix(data, size) == size);
	}
}

void check_and_release(struct rf_batch *batch)
{
	for (size_t i = 0; i < rf_batch_field_count(batch); i++) {
		const struct rf_field *field = rf_batch_field_at(batch, i);

		check(rf_batch_field(batch, field->name) == field);
		check_field(field, rf_batch_size(batch));
	}
	rf_batch_release(batch);
}

static bool succeeded(int result)
{
	check(result >= 0 || *rf_last_error());
	check(result != -EPROTO);
	error_set("%s", "");
	return result >= 0;
}

static void choose(const struct rf_batch *batch, const struct knobs *knobs, struct choice *choice)
{
	size_t count = rf_batch_field_count(batch);

	*choice = (struct choice){ 0 };
	for (size_t i = 0; i < MIN(count, 8); i++)
		if (knobs->fields >> i & 1)
			text_append(choice->fields, sizeof(choice->fields), "%s%s",
				    *choice->fields ? "," : "", rf_batch_field_at(batch, i)->name);
	if (knobs->dtype)
		text_append(choice->dtype, sizeof(choice->dtype), "%s:%s",
			    rf_batch_field_at(batch, knobs->typed % count)->name,
			    rf_dtype_name((knobs->dtype - 1) % (RF_BFLOAT16 + 1)));
}

static void read_samples(const char *const *sources, const struct rf_options *options,
			 const struct knobs *knobs, struct choice *choice)
{
	struct rf_dataset *dataset;
	uint64_t count;

	if (!succeeded(rf_dataset_open_sources(sources, 1 + !!sources[1], options, &dataset)))
		return;
	count = rf_dataset_sample_count(dataset);
	for (uint64_t i = 0; i < MIN(count, MAX_SAMPLES); i++) {
		struct rf_batch *batch;

		if (!succeeded(rf_dataset_read(dataset, i % 2 ? count - 1 - i / 2 : i / 2, &batch)))
			continue;
		choose(batch, knobs, choice);
		check_and_release(batch);
	}
	rf_dataset_close(dataset);
}

/* Only here do records share a batch, and damaged ones get substitutes. */
static void read_batches(const char *const *sources, struct rf_options options)
{
	struct rf_loader *loader;
	struct rf_batch *batch;
	int result;

	options.workers = 0;
	options.batch_size = 3;
	options.engine = RF_ENGINE_PREAD;
	if (!succeeded(rf_open_sources(sources, 1 + !!sources[1], &options, &loader)))
		return;
	for (int i = 0; i < 4 && succeeded(result = rf_next(loader, &batch)) && result; i++)
		check_and_release(batch);
	rf_close(loader);
}

/* The options borrow from `settings`. */
static void apply_settings(struct rf_options *options, char *settings, const struct knobs *knobs)
{
	for (unsigned number = 1; settings; number++) {
		char *value = strsep(&settings, " ");
		const char *name = strsep(&value, "=");

		for (size_t i = 0; i < ARRAY_SIZE(knobs->settings); i++)
			if (knobs->settings[i] % 16 == number)
				check(rf_options_set(options, name, value) == 0);
	}
}

void fuzz_format(const struct fuzz_target *target, struct fuzz_part *parts)
{
	const char *sources[2] = { target->files[0] };
	struct choice choice = { 0 }, unused;
	struct knobs knobs = { 0 };
	struct rf_options options;
	char settings[256];

	if (parts[1].data)
		memcpy(&knobs, parts[1].data, MIN(parts[1].size, sizeof(knobs)));
	rf_options_init(&options);
	for (size_t i = 0; i < MAX_FILES && target->files[i]; i++) {
		struct fuzz_part *file = &parts[i ? i + 1 : 0];

		unlink(target->files[i]);
		if (!file->data || (i && !file->size))
			continue;
		if (target->mend && !(knobs.flags & LEAVE_CHECKSUMS) &&
		    (!i || target->mend == mend_index))
			target->mend(file);
		put_file(target->files[i], file->data, file->size);
		if (same_text(target->files[i], "index.json"))
			sources[0] = target->files[i];
		if (same_text(target->files[i], "index"))
			options.index = target->files[i];
	}
	has_forged_index = options.index;
	sources[1] = knobs.flags & TWO_SOURCES ? sources[0] : NULL;
	options.cache_dir = "/dev/null";
	options.log = touch_line;
	options.on_error = knobs.flags & SKIP_DAMAGE ? RF_ON_ERROR_SKIP : RF_ON_ERROR_RAISE;
	options.survey = knobs.flags & SURVEY_ALL ? RF_SURVEY_ALL : RF_SURVEY_AUTO;
	snprintf(settings, sizeof(settings), "%s", target->settings);
	apply_settings(&options, settings, &knobs);

	read_samples(sources, &options, &knobs, &choice);
	options.fields = *choice.fields ? choice.fields : NULL;
	options.dtype = *choice.dtype ? choice.dtype : NULL;
	if (options.fields || options.dtype)
		read_samples(sources, &options, &knobs, &unused);
	if (knobs.flags & THROUGH_LOADER)
		read_batches(sources, options);
}
