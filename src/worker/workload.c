#include "worker/workload.h"

#include "base/cleanup.h"
#include "batch/slot.h"
#include "worker/producer.h"

#define MOST_DEFAULT_WORKERS 16

/* A block device's queue commonly holds 256 requests, and submitters past that sleep. */
#define READS_IN_FLIGHT 192
#define LEAST_QUEUE_DEPTH 64

/* Small batches are over so soon that a worker needs more in hand to stay busy. */
#define BYTES_AHEAD_FOR_A_WORKER (16 * MIB)
#define LEAST_AHEAD_FOR_A_WORKER 3
#define MOST_AHEAD_FOR_A_WORKER 16

static int measure_first_batch(struct workload *workload)
{
	scoped(task_free) struct task task = { .ticket.kind = TICKET_POSITION };
	int err = task_plan(&task, workload, (struct unread){ 0 });

	workload->first_batch_bytes = task.assembly.size;
	vec_each (route, &task.assembly.routes)
		workload->sizes_vary |= !route->is_array;
	return err;
}

static void settle_workers(struct rf_options *options, const struct host *host)
{
	if (options->workers == RF_AUTO)
		options->workers = CLAMP(host_cpus(host) / host_local_ranks(), 1,
					 MOST_DEFAULT_WORKERS);
	if (options->queue_depth == RF_AUTO)
		options->queue_depth = MAX(READS_IN_FLIGHT / MAX(options->workers, 1),
					   LEAST_QUEUE_DEPTH);
}

static void settle_sizes(struct workload *workload, uint64_t room, uint64_t loaders)
{
	struct rf_options *options = &workload->options;
	uint64_t slot = slot_size_for(workload->first_batch_bytes);
	unsigned ranks = host_local_ranks();

	if (options->prefetch == RF_AUTO)
		options->prefetch = options->workers *
				    (int64_t)CLAMP(BYTES_AHEAD_FOR_A_WORKER / slot,
						   LEAST_AHEAD_FOR_A_WORKER,
						   MOST_AHEAD_FOR_A_WORKER);
	/* A fair share may be too little to work with, when memory as a whole is not. */
	if (options->memory == RF_AUTO)
		options->memory = (int64_t)MAX(room / 2 / ranks / MAX(loaders, 1),
					       MIN(2 * slot, room / 4 * 3));
}

int workload_open(struct workload *workload, source_vec *sources, const struct opener *opener,
		  uint64_t loaders)
{
	const struct rf_options *options = opener->options;
	uint64_t room;
	int err;

	*workload = (struct workload){ .options = *options };
	host_init(&workload->host, "/proc");
	err = dataset_open(&workload->dataset, sources, opener);
	if (err == 0)
		err = order_init(&workload->order, workload->dataset.samples, options);
	if (err < 0)
		return err;

	settle_workers(&workload->options, &workload->host);
	room = host_memory(&workload->host).room;
	err = read_plan_probe(&workload->read_plan, &workload->dataset.files, &workload->options,
			      workload->dataset.samples, room);
	if (err == 0)
		err = measure_first_batch(workload);
	if (err < 0)
		return err;
	settle_sizes(workload, room, loaders);
	return workload_check_budget(workload, workload->first_batch_bytes);
}

void workload_close(struct workload *workload)
{
	dataset_close(&workload->dataset);
}

void workload_describe(const struct workload *workload, struct wire_opened *opened)
{
	*opened = (struct wire_opened){
		.samples = workload->dataset.samples,
		.steps = order_steps(&workload->order),
		.workers = (uint64_t)workload->options.workers,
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
	    preferred * (uint64_t)(workload->options.prefetch + 1) <=
		    (uint64_t)workload->options.memory)
		return preferred;
	return least <= room ? least : 0;
}

int workload_check_budget(const struct workload *workload, uint64_t batch_bytes)
{
	uint64_t budget = (uint64_t)workload->options.memory;
	uint64_t needed = slot_size_for(batch_bytes);

	if (needed <= budget)
		return 0;
	return fail(ENOMEM,
		    "a batch needs %s (%lu bytes), but the memory budget is %s; raise memory or "
		    "lower batch_size",
		    size_phrase(needed).text, needed, size_phrase(budget).text);
}
