#include "worker/selection.h"

#include "base/cleanup.h"
#include "base/convert.h"
#include "base/options.h"
#include "dataset/open.h"
#include "format/file_list.h"
#include "pipeline/direct.h"

#define ROWS_AT_ONCE 65536

void selection_free(struct selection *selection)
{
	vec_free(&selection->subset);
	vec_free(&selection->weights);
	vec_free(&selection->sample_weights);
	vec_free(&selection->source_ends);
	vec_free(&selection->chunk_ends);
}

static int read_column(struct dataset *dataset, const struct opener *opener, byte_vec *numbers)
{
	scoped(direct_close) struct direct_reader direct = { 0 };
	const struct read_plan plan = read_plan_simple();
	const struct column *column = dataset->columns.at;
	const struct field *stored = &dataset->tables.at[column->table].fields.at[column->value];
	int err = direct_open(&direct, dataset, &plan, opener->options);

	if (stored->dtype == RF_BOOL || column->field.ragged)
		return fail(EINVAL, "it must be a plain list of numbers, not %s",
			    field_phrase(stored).text);
	for (uint64_t first = 0; err == 0 && first < dataset->samples; first += ROWS_AT_ONCE) {
		opener_heartbeat(opener, dataset->files.at->path);
		err = direct_read(&direct, first, MIN(ROWS_AT_ONCE, dataset->samples - first),
				  NULL);
		if (err == 0)
			err = bytes_append(numbers, direct.builder.draft.fields.at->data,
					   direct.builder.draft.fields.at->layout.bytes);
	}
	return err;
}

/* A file of numbers is itself a dataset, so it may be in any format that has just one field. */
static int read_file(const char *path, enum rf_dtype dtype, const struct opener *outer,
		     byte_vec *numbers)
{
	scoped(dataset_close) struct dataset dataset = { 0 };
	struct opener opener = *outer;
	struct rf_options options;
	int err;

	rf_options_init(&options);
	options.dtype = rf_dtype_name(dtype);
	options.stall_timeout = outer->options->stall_timeout;
	options.cache_dir = outer->options->cache_dir;
	named_options(&options)->cache_size = named_options(outer->options)->cache_size;
	opener.options = &options;
	opener.handed = opener.hands_to = NULL;
	err = dataset_open_specs(&dataset, &path, 1, &opener);
	return err < 0 ? err : read_column(&dataset, &opener, numbers);
}

/* "7", or for whole numbers "100:200", which leaves out the 200. */
static int add_item(const char *item, enum rf_dtype dtype, uint64_t samples, byte_vec *numbers)
{
	const char *colon = dtype == RF_INT64 ? strchr(item, ':') : NULL;
	int64_t first = 0, end = (int64_t)samples;
	int err = 0;

	if (colon != item)
		err = convert_text(&first, dtype, item,
				   colon ? (size_t)(colon - item) : strlen(item), '.');
	if (err < 0 || !colon)
		return err < 0 ? err : bytes_append(numbers, &first, sizeof(first));
	if (colon[1] && (err = convert_text(&end, dtype, colon + 1, strlen(colon + 1), '.')) < 0)
		return err;
	if (first < 0 || first > end || (uint64_t)end > samples)
		return fail(ERANGE, "%s isn't within the dataset's 0:%lu", item, samples);
	for (; err == 0 && first < end; first++)
		err = bytes_append(numbers, &first, sizeof(first));
	return err;
}

static int read_numbers(const char *option, const char *text, enum rf_dtype dtype, uint64_t samples,
			const struct opener *opener, byte_vec *numbers)
{
	scoped(strings_free) string_vec items = { 0 };
	bool is_file = text[strspn(text, "0123456789:,.-+eE ")];
	int err = is_file ? read_file(text, dtype, opener, numbers) : strings_split(&items, text);

	for (size_t i = 0; err == 0 && i < items.count; i++)
		err = add_item(items.at[i], dtype, samples, numbers);
	if (err == 0 && !numbers->count)
		err = fail(EINVAL, "there are none");
	return err < 0 ? fail_within(err == -EBADMSG ? -EINVAL : err, "%s", option) : 0;
}

static int read_source_weights(struct selection *selection, const struct dataset *dataset,
			       const struct opener *opener)
{
	struct order_data *data = &selection->data;
	int err = read_numbers("weights", opener->options->weights, RF_FLOAT64, 0, opener,
			       &selection->weights);

	data->sources = dataset->tables.at->sources;
	if (err < 0 || (err = vec_resize(&selection->source_ends, data->sources)) < 0)
		return err;
	if (selection->weights.count / sizeof(double) != data->sources)
		return fail(
			EINVAL,
			"weights has %zu numbers, but needs one for each source, and there are %zu",
			selection->weights.count / sizeof(double), data->sources);
	memset(selection->source_ends.at, 0, data->sources * sizeof(uint64_t));
	vec_each (shard, &dataset->tables.at->shards)
		selection->source_ends.at[shard->source] += shard->count;
	for (size_t i = 1; i < data->sources; i++)
		selection->source_ends.at[i] += selection->source_ends.at[i - 1];
	data->weights = (const double *)selection->weights.at;
	data->source_ends = selection->source_ends.at;
	return 0;
}

/* The index has every label, so nothing is read. Those with none share a last class. */
static size_t class_of(const struct table *table, uint64_t sample)
{
	const struct shard *shard = table_shard(table, sample);
	uint32_t label = sample_file(shard, sample - shard->first)->label;

	return label < file_list_header(shard)->classes
		       ? MIN(shard->relabelling[label], table->classes.count)
		       : table->classes.count;
}

static int balance_classes(struct selection *selection, const struct dataset *dataset)
{
	const struct order_data *data = &selection->data;
	const struct table *table = dataset_named_files(dataset) ?: dataset->tables.at;
	scoped_free uint64_t *counts = calloc(table->classes.count + 1, sizeof(*counts));
	int err = 0;

	if (!table->classes.count)
		return fail(EINVAL,
			    "sample_weights=balanced needs an image folder, or a list that names "
			    "classes; for other data, give a file of weights");
	if (!counts)
		return fail_no_memory();
	for (uint64_t i = 0; i < (data->subset ? data->subset_size : data->samples); i++)
		counts[class_of(table, MIN(data->subset ? (uint64_t)data->subset[i] : i,
					   data->samples - 1))]++;
	for (uint64_t i = 0; err == 0 && i < data->samples; i++) {
		double weight = 1 / (double)MAX(counts[class_of(table, i)], 1);

		err = bytes_append(&selection->sample_weights, &weight, sizeof(weight));
	}
	return err;
}

static int read_sample_weights(struct selection *selection, const struct dataset *dataset,
			       const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	size_t count = options->sample_weights_count;
	int err = 0;

	selection->data.sample_weights = options->sample_weights_array;
	if (!options->sample_weights_array) {
		err = same_text(options->sample_weights, "balanced")
			      ? balance_classes(selection, dataset)
			      : read_numbers("sample_weights", options->sample_weights, RF_FLOAT64,
					     0, opener, &selection->sample_weights);
		selection->data.sample_weights = (const double *)selection->sample_weights.at;
		count = selection->sample_weights.count / sizeof(double);
	}
	if (err == 0 && count != dataset->samples)
		return fail(EINVAL,
			    "sample_weights has %zu numbers, but the dataset has %lu samples",
			    count, dataset->samples);
	return err;
}

int selection_read(struct selection *selection, const struct dataset *dataset,
		   const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	struct order_data *data = &selection->data;
	int err = 0;

	*selection = (struct selection){
		{ dataset->samples, MAX(files_size(&dataset->files), dataset->bytes),
		  options->indices_array, options->indices_count, .lengths = dataset->lengths.at }
	};
	if (options->indices && !data->subset) {
		err = read_numbers("indices", options->indices, RF_INT64, dataset->samples, opener,
				   &selection->subset);
		data->subset = (const int64_t *)selection->subset.at;
		data->subset_size = selection->subset.count / sizeof(int64_t);
	}
	if (err == 0 && options->weights)
		err = read_source_weights(selection, dataset, opener);
	if (err == 0 && (options->sample_weights || options->sample_weights_array))
		err = read_sample_weights(selection, dataset, opener);
	return err;
}
