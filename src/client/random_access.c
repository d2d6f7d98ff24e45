/* One sample at a time, read in the caller into the heap. */
#include "client/random_access.h"

#include "base/cleanup.h"
#include "base/options.h"
#include "batch/view.h"
#include "dataset/open.h"

/* What shapes a loader's batches would here only cost a scan, or drop fields. */
static void keep_to_the_data(struct rf_options *options)
{
	options->seq_len = options->packing ? RF_NONE : options->seq_len;
	options->buckets = options->max_tokens = named_options(options)->max_seconds = RF_NONE;
	options->length_field = NULL;
	options->packing = false;
}

int rf_dataset_open_sources(const char *const *sources, size_t count,
			    const struct rf_options *options, struct rf_dataset **dataset)
{
	struct read_plan plan = read_plan_simple();
	struct rf_options imported;
	struct rf_dataset *made;
	int err = sources_check_given(sources, count);

	if (err < 0 || (err = options_import(&imported, options)) < 0)
		return err;
	made = calloc(1, sizeof(*made));
	if (!made)
		return fail_no_memory();
	keep_to_the_data(&imported);
	err = dataset_open_specs(
		&made->dataset, sources, count,
		&(struct opener){ &imported, { imported.log, imported.log_context } });
	if (err == 0)
		err = direct_open(&made->direct, &made->dataset, &plan, &imported);
	if (err < 0) {
		rf_dataset_close(made);
		return err;
	}
	*dataset = made;
	return 0;
}

int rf_dataset_open(const char *source, const struct rf_options *options,
		    struct rf_dataset **dataset)
{
	return rf_dataset_open_sources(&source, 1, options, dataset);
}

uint64_t rf_dataset_sample_count(const struct rf_dataset *dataset)
{
	return dataset->dataset.samples;
}

int rf_dataset_read(struct rf_dataset *dataset, uint64_t index, struct rf_batch **batch)
{
	struct direct_reader *direct = &dataset->direct;
	int err;

	if (index >= dataset->dataset.samples)
		return fail(ERANGE, "there is no sample %lu in a dataset of %lu", index,
			    dataset->dataset.samples);
	err = direct_read(direct, index, 1, NULL);
	return err < 0 ? err
		       : view_of_heap(take(direct->builder.heap.data), direct->builder.size, batch);
}

void rf_dataset_close(struct rf_dataset *dataset)
{
	if (!dataset)
		return;
	direct_close(&dataset->direct);
	dataset_close(&dataset->dataset);
	free(dataset);
}
