#include "worker/workload.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/parallel.h"
#include "batch/slot.h"
#include "dataset/chunking.h"
#include "dataset/durations.h"
#include "dataset/open.h"
#include "op/audio/audio_chain.h"
#include "pipeline/builder.h"
#include "worker/selection.h"

#define MAX_DEFAULT_WORKERS 16
#define USUAL_THREADS 16

/* A block device's queue commonly holds 256 requests, and submitters past that sleep. */
#define READS_IN_FLIGHT 192
#define MIN_QUEUE_DEPTH 64

/* Small batches are over so soon that a worker needs more in hand to stay busy. */
#define BYTES_AHEAD_FOR_A_WORKER (16 * MIB)
#define MIN_AHEAD_FOR_A_WORKER 3
#define MAX_AHEAD_FOR_A_WORKER 16

/* Workers keep ranges open between batches, and so this share of them for longer than is needed. */
#define KEPT_SHARE 16

/* Nothing is read, so values whose size the index doesn't give are taken to be their records'. */
static int measure_first_batch(struct workload *workload)
{
	scoped(builder_free) struct builder builder = { 0 };
	struct pipeline *pipeline = workload->pipeline;
	struct position at = { 0 };
	int err;

	pipeline->alignment = workload->read_plan.alignment;
	builder_init(&builder, pipeline);
	err = order_enter(&workload->order, &at)
		      ?: order_batch(&workload->order, &at, &builder.draft.indices)
		      ?: draft_begin(&builder.draft)
		      ?: builder_plan(&builder);
	workload->first_batch_bytes = builder.size +
				      (pipeline->is_sized_early ? 0 : builder.scratch_size);
	workload->first_batch_samples = builder.draft.indices.samples.count;
	workload->first_batch_footprint = builder.size + builder.scratch_size;
	workload->sizes_vary = pipeline->sizes_vary;
	return err;
}

static int64_t cpus_for_rank(const struct host *host)
{
	return MAX(host_cpus(host) / host_local_ranks(), 1);
}

static void settle_workers(struct rf_options *options, const struct host *host)
{
	int64_t cpus = cpus_for_rank(host);
	bool transforms = options_have_ops(options) || options->plugin;
	/* Finding how long each sound is may be much of the work, and threads don't share that. */
	bool wants_workers = named_options(options)->audio && !named_options(options)->video &&
			     options->threads == RF_AUTO;

	/* Two workers keep the cores busy while one is between batches. More only cost memory. */
	if (options->workers == RF_AUTO && transforms && !wants_workers)
		options->workers = options->threads == RF_AUTO
					   ? MIN(cpus, MAX(2, cpus / USUAL_THREADS))
					   : MAX(cpus / options->threads, 1);
	if (options->workers == RF_AUTO)
		options->workers = MIN(cpus, MAX_DEFAULT_WORKERS);
	if (options->threads == RF_AUTO)
		options->threads = transforms && options->workers
					   ? MIN((int64_t)divide_up((uint64_t)cpus,
								    (uint64_t)options->workers),
						 MAX_PARALLEL_THREADS)
					   : 1;
	if (options->queue_depth == RF_AUTO)
		options->queue_depth = MAX(READS_IN_FLIGHT / MAX(options->workers, 1),
					   MIN_QUEUE_DEPTH);
}

/* A plugin has been told how many threads there are. */
static uint16_t threads_for_first_batch(const struct rf_options *asked,
					const struct rf_options *settled, const struct host *host)
{
	int64_t threads = MIN(MIN(settled->workers * settled->threads, cpus_for_rank(host)),
			      MAX_PARALLEL_THREADS);

	if (!asked->image || asked->plugin || asked->threads != RF_AUTO ||
	    MIN(threads, asked->batch_size) <= settled->threads)
		return 0;
	return (uint16_t)threads;
}

static void fit_prefetch(struct rf_options *options, uint64_t batch_bytes)
{
	options->prefetch = options->workers *
			    (int64_t)CLAMP(BYTES_AHEAD_FOR_A_WORKER / slot_size_for(batch_bytes),
					   MIN_AHEAD_FOR_A_WORKER, MAX_AHEAD_FOR_A_WORKER);
}

void workload_expect_any_size(struct workload *workload)
{
	workload->sizes_vary = true;
	if (!workload->has_auto_prefetch)
		return;
	workload->largest_batch = workload->first_batch_bytes;
	fit_prefetch(&workload->options, BYTES_AHEAD_FOR_A_WORKER);
}

void workload_note_batch(struct workload *workload, uint64_t batch_bytes)
{
	if (!workload->largest_batch)
		return;
	workload->largest_batch = MAX(workload->largest_batch, batch_bytes);
	fit_prefetch(&workload->options, workload->largest_batch);
}

static void settle_sizes(struct workload *workload, uint64_t room, uint64_t divisor)
{
	struct rf_options *options = &workload->options;

	workload->has_auto_prefetch = options->prefetch == RF_AUTO;
	if (workload->has_auto_prefetch)
		fit_prefetch(options, MAX(workload->first_batch_footprint, 1));
	if (options_have_ops(options) && workload->pipeline &&
	    workload->pipeline->schema.has_unknown_sizes)
		workload_expect_any_size(workload);
	if (options->memory == RF_AUTO)
		options->memory = (int64_t)MAX(room / 2 / host_local_ranks() / MAX(divisor, 1),
					       2 * slot_size_for(LAYOUT_ALIGNMENT));
	workload->most_memory = divisor ? room / 4 * 3 : 0;
	if (!options_decode_media(options) || !workload->pipeline)
		return;
	workload->for_decoders = (uint64_t)options->memory / 2;
	workload->pipeline->decoders.limit =
		MAX(workload->for_decoders / (uint64_t)MAX(options->workers, 1), 1);
}

/* Settles shuffle_mode. */
static int choose_chunks(struct workload *workload, struct selection *selection)
{
	const struct dataset *dataset = &workload->dataset;
	struct rf_options *options = &workload->options;
	struct named_options *named = named_options(options);
	int err;

	if (named->shuffle_mode == SHUFFLE_AUTO &&
	    (named->shuffle_window != RF_AUTO ||
	     (dataset->is_remote && options->shuffle && options->shuffle_block == RF_NONE)))
		named->shuffle_mode = SHUFFLE_CHUNKED;
	if (named->shuffle_mode != SHUFFLE_CHUNKED)
		return 0;
	err = chunking_find_ends(dataset, options, &selection->chunk_ends);
	selection->data.chunks =
		(struct chunk_plan){ selection->chunk_ends.at, selection->chunk_ends.count,
				     shuffle_window_of(dataset, options), dataset->bytes,
				     named->shuffle_window == RF_AUTO };
	return err;
}

/* A subset then fetches only its own samples. */
static int keep_ranges_to_subset(struct workload *workload)
{
	const index_vec *subset = &workload->order.sequence.subset;
	index_vec sorted = { 0 };
	int err = vec_resize(&sorted, subset->count);

	if (err < 0 || !subset->count)
		return err;
	memcpy(sorted.at, subset->at, subset->count * sizeof(*subset->at));
	indices_sort(&sorted);
	err = chunking_cut_ranges(&workload->dataset, &workload->options, sorted.at, sorted.count);
	vec_free(&sorted);
	return err;
}

static int plan_fetching(struct workload *workload)
{
	struct read_plan *plan = &workload->read_plan;
	int err = keep_ranges_to_subset(workload)
			  ?: cache_plan_make(&workload->cache_plan, &workload->dataset,
					     &workload->order, &workload->options,
					     workload->first_batch_samples);

	plan->has_prefetcher = true;
	plan->range_kept_for = workload->cache_plan.in_use / KEPT_SHARE /
			       (uint64_t)MAX(workload->options.workers, 1);
	return err;
}

/* Batches are filled by how long samples may be once the ops have run. */
static int apply_audio_ops(length_vec *lengths, const struct rf_options *options)
{
	scoped(audio_chain_free) struct audio_chain chain = { 0 };
	int err;

	if (!options_go_by_time(options) || !named_options(options)->audio)
		return 0;
	if ((err = audio_chain_parse(&chain, named_options(options)->audio)) < 0)
		return err;
	if (span_op_has_fields(&chain.span) && !options->length_field)
		return fail(EINVAL,
			    "span takes parts of the files, so set length_field to the column "
			    "of their durations");
	vec_each (length, lengths)
		*length = to_milliseconds(audio_chain_durations(&chain, *length / 1000.0).high);
	return 0;
}

static int open_order(struct workload *workload, const struct opener *opener)
{
	scoped(selection_free) struct selection selection = { 0 };
	struct rf_options *options = &workload->options;
	int err = selection_read(&selection, &workload->dataset, opener);

	if (options->submit && options->packing)
		return fail(
			EINVAL,
			"packing chooses a batch's samples itself, so it cannot go with submit");
	if (options->submit)
		options->last_batch = RF_LAST_BATCH_KEEP;
	if (err == 0)
		err = apply_audio_ops(&workload->dataset.lengths, options) ?: choose_chunks(workload, &selection)
			      ?: order_init(&workload->order, &selection.data, options);
	return err < 0 ? err
		       : pipeline_open(&workload->dataset, options, FOR_BATCHES,
				       &workload->pipeline);
}

/* Only an external source knows what its tickets mean, or how large their batches will be. */
static int open_without_source(struct workload *workload, uint64_t divisor)
{
	workload->first_batch_bytes = LAYOUT_ALIGNMENT;
	workload->sizes_vary = true;
	strcpy(workload->read_plan.reason, "the dataset is Python's");
	settle_sizes(workload, host_memory(&workload->host).room, divisor);
	return workload->options.submit ? 0 : fail(EINVAL, "no source was given");
}

int workload_open(struct workload *workload, source_vec *sources, const struct opener *opener,
		  uint64_t divisor)
{
	const struct rf_options *options = opener->options;
	uint64_t room;
	int err;

	*workload = (struct workload){ .options = *options };
	/* Only the trainer's environment can say, so a client that is silent is alone. */
	workload->options.world_size = MAX(options->world_size, 1);
	workload->options.rank = CLAMP(options->rank, 0, workload->options.world_size - 1);
	host_init(&workload->host, "/proc");
	settle_workers(&workload->options, &workload->host);
	workload->first_threads = threads_for_first_batch(options, &workload->options,
							  &workload->host);
	if (!sources->count)
		return open_without_source(workload, divisor);
	err = dataset_open(&workload->dataset, sources, opener);
	if (err == 0)
		err = open_order(workload, opener);
	if (err < 0)
		return err;

	room = host_memory(&workload->host).room;
	err = read_plan_probe(&workload->read_plan, &workload->dataset.files, &workload->options,
			      workload->dataset.samples, room);
	if (err == 0)
		err = measure_first_batch(workload);
	if (err == 0 && workload->dataset.is_remote && !options->submit)
		err = plan_fetching(workload);
	if (err < 0)
		return err;
	settle_sizes(workload, room, divisor);
	return workload_check_budget(workload, workload->first_batch_bytes);
}

void workload_close(struct workload *workload)
{
	pipeline_close(take(workload->pipeline));
	order_free(&workload->order);
	dataset_close(&workload->dataset);
}

int workload_enter(const struct workload *workload, const struct wire_start *start,
		   struct wire_started *started)
{
	const struct order *order = &workload->order;
	int err;

	*started = (struct wire_started){ .generation = start->generation, .at = start->at };
	if (start->submitted)
		return 0;
	if (!workload->dataset.samples)
		return fail(EINVAL, "with no source there is no order");
	if (start->finds_epoch)
		started->at = order_epoch_start(order, start->at.epoch);
	err = order_enter(order, &started->at);
	if (err == 0)
		started->steps = order_steps(order, &started->at);
	return err;
}

void count_job_free(struct count_job *job)
{
	step_count_free(&job->count);
}

int workload_count(const struct workload *workload, struct count_job *job,
		   const struct wire_count *question, uint64_t deadline, uint64_t *steps)
{
	int result;

	/* Entering fills windows, so it isn't done at every turn. */
	if (!job->has_begun || memcmp(&job->question, question, sizeof(*question)) != 0) {
		const struct wire_start start = { .finds_epoch = question->finds_epoch != 0,
						  .at = question->at };
		struct wire_started started;

		if ((result = workload_enter(workload, &start, &started)) < 0)
			return result;
		job->has_begun = true;
		job->question = *question;
		job->from = started.at;
	}
	do
		result = step_count_advance(&job->count, &workload->order, &job->from);
	while (result == 0 && now_ns() < deadline);
	if (result > 0)
		*steps = job->count.steps;
	return result;
}

void workload_describe(const struct workload *workload, struct wire_opened *opened)
{
	*opened = (struct wire_opened){
		.samples = workload->dataset.samples,
		.facts = order_facts(&workload->order, workload->dataset.samples,
				     &workload->dataset.digest, &workload->options),
		.workers = (uint64_t)workload->options.workers,
		.threads = (uint64_t)workload->options.threads,
		.memory_budget = (uint64_t)workload->options.memory,
		.engine = workload->read_plan.engine,
	};
	snprintf(opened->engine_reason, sizeof(opened->engine_reason), "%s",
		 workload->read_plan.reason);
}

uint64_t workload_slot_size(const struct workload *workload, uint64_t batch_bytes, uint64_t room)
{
	uint64_t preferred = slot_size_preferred(batch_bytes, workload->sizes_vary);
	uint64_t least = slot_size_for(batch_bytes);

	/* A tight budget is better spent on more batches than on spare room in each. */
	if (workload->options.seal == RF_SEAL_RECYCLE && preferred <= room &&
	    preferred * (uint64_t)MAX(workload->options.prefetch + 1, 2) <=
		    workload_budget(workload))
		return preferred;
	return least <= room ? least : 0;
}

int workload_check_budget(struct workload *workload, uint64_t batch_bytes)
{
	uint64_t needed = slot_size_for(batch_bytes);
	/* A fair share may be too little to work with, when memory as a whole is not. */
	uint64_t budget = MAX(workload_budget(workload),
			      MIN(needed, workload->most_memory / 2) * 2);

	workload->options.memory = (int64_t)(budget + workload->for_decoders);
	if (needed <= budget)
		return 0;
	return fail(ENOMEM,
		    "a batch needs %s (%lu bytes), but the memory budget is %s%s; raise memory or "
		    "lower batch_size",
		    size_phrase(needed).text, needed, size_phrase(budget).text,
		    workload->for_decoders ? " after the decoders' half" : "");
}
