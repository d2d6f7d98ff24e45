/* The step that adds the fields which say what a batch's samples are. */
#include "batch/step.h"

struct metadata_step {
	struct pipeline_step step;
	long index, substitute, seed, source, path; /* or NO_FIELD */
	bool hides_filler;			    /* which then has the index -1 */
};

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	struct metadata_step *it = (struct metadata_step *)step;
	const struct rf_options *options = binding->options;
	/* A packed row has a list of its samples' values. */
	bool lists = binding->for_batches && options->packing;
	const struct {
		long *number;
		bool is_wanted;
		struct field field;
	} fields[] = {
		{ &it->index, true, { INDEX_FIELD, RF_INT64, .ragged = lists } },
		{ &it->substitute,
		  binding->for_batches && options->on_error == RF_ON_ERROR_SKIP,
		  { SUBSTITUTE_FIELD, RF_BOOL, .ragged = lists } },
		{ &it->seed, options->sample_seeds, { SEED_FIELD, RF_UINT64, .ragged = lists } },
		{ &it->source,
		  binding->for_batches && options->weights,
		  { SOURCE_FIELD, RF_INT64, .ragged = lists } },
		{ &it->path,
		  binding->schema->dataset->gives_paths,
		  { PATH_FIELD, RF_TEXT, .ragged = true } },
	};

	it->hides_filler = binding->for_batches && options->last_batch == RF_LAST_BATCH_PAD;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		*fields[i].number = NO_FIELD;
		if (fields[i].is_wanted &&
		    (*fields[i].number = schema_add_metadata(binding->schema, fields[i].field)) < 0)
			return -ENOMEM;
	}
	return 1;
}

static struct sample_path path_of(const struct draft *draft, size_t row)
{
	return dataset_path(draft->schema->dataset, (uint64_t)draft->indices.samples.at[row]);
}

static void plan(struct pipeline_step *step, struct draft *draft)
{
	const struct metadata_step *it = (struct metadata_step *)step;
	const long lists[] = { it->index, it->substitute, it->seed, it->source };
	const uint32_t *ends = draft->indices.row_ends.at;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		struct draft_field *field = lists[i] == NO_FIELD ? NULL
								 : &draft->fields.at[lists[i]];

		for (size_t row = 0; field && row < field->slices.count; row++)
			field->slices.at[row].size = (ends[row] - (row ? ends[row - 1] : 0)) *
						     rf_dtype_size(field->layout.dtype);
	}
	for (size_t row = 0; it->path != NO_FIELD && row < draft_batch_rows(draft); row++) {
		struct sample_path path = path_of(draft, row);

		draft->fields.at[it->path].slices.at[row].size =
			strlen(path.parts[0]) + strlen(path.parts[1]) + strlen(path.parts[2]);
	}
}

static void *data_of(const struct draft *draft, long number)
{
	return number == NO_FIELD ? NULL : draft->fields.at[number].data;
}

static void run(struct pipeline_step *step, struct draft *draft)
{
	const struct metadata_step *it = (struct metadata_step *)step;
	const int64_t *samples = draft->indices.samples.at;
	size_t count = draft_samples(draft);
	int64_t *indices = (int64_t *)draft->fields.at[it->index].data;
	int64_t *sources = data_of(draft, it->source);
	bool *flags = data_of(draft, it->substitute);
	uint64_t *seeds = data_of(draft, it->seed);
	char *paths = data_of(draft, it->path);

	memcpy(indices, samples, count * sizeof(*samples));
	for (size_t i = 0; it->hides_filler && i < count; i++)
		indices[i] = draft_row_is_filler(draft, i) ? -1 : indices[i];
	for (size_t i = 0; flags && i < count; i++)
		flags[i] = draft->substitutions.at[i] > 0;
	for (size_t i = 0; seeds && i < count; i++)
		seeds[i] = draft_key(draft, i, KEY_FOR_USER);
	for (size_t i = 0; sources && i < count; i++)
		sources[i] = table_shard(draft->schema->dataset->tables.at, (uint64_t)samples[i])
				     ->source;
	for (size_t row = 0; paths && row < draft_batch_rows(draft); row++) {
		struct sample_path path = path_of(draft, row);

		for (size_t i = 0; i < ARRAY_SIZE(path.parts); i++)
			paths = mempcpy(paths, path.parts[i], strlen(path.parts[i]));
	}
}

const struct step_ops step_metadata = { sizeof(struct metadata_step), bind, .plan_batch = plan,
					.run_batch = run };
