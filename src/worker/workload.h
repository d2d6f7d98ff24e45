/* What a producer needs to know, settled once: the data, its order, the engine and the sizes. */
#pragma once

#include "base/os/host.h"
#include "io/reader.h"
#include "order/step_count.h"
#include "pipeline/pipeline.h"
#include "wire/protocol.h"
#include "worker/cache_plan.h"

struct workload {
	struct rf_options options; /* with no RF_AUTO left */
	struct host host;
	struct dataset dataset;
	struct order order;
	struct pipeline *pipeline; /* NULL if there is no source */
	struct read_plan read_plan;
	struct cache_plan cache_plan;
	uint64_t first_batch_samples;
	uint64_t first_batch_bytes;
	uint64_t first_batch_footprint; /* with its scratch */
	bool sizes_vary;
	uint16_t first_threads; /* that make the batch for which a trainer first waits, or 0 */
	bool has_auto_prefetch;
	uint64_t largest_batch; /* so far, if prefetch goes by that; otherwise 0 */
	uint64_t most_memory;	/* that the budget may grow to, or 0 if the user set it */
	uint64_t for_decoders;	/* of the memory budget */
};

/* What that leaves for batches. */
static inline uint64_t workload_budget(const struct workload *workload)
{
	return (uint64_t)workload->options.memory - workload->for_decoders;
}

/*
 * `divisor` is what memory_share_take() gave, or 0 if the user set the budget. On failure the
 * workload still needs closing.
 */
int workload_open(struct workload *workload, source_vec *sources, const struct opener *opener,
		  uint64_t divisor);
void workload_close(struct workload *workload);

/* Batches will be of sizes that only making them shows. An automatic prefetch starts at its least.
 */
void workload_expect_any_size(struct workload *workload);

/* A batch has been made. If it is the largest yet, such a prefetch is fitted to it. */
void workload_note_batch(struct workload *workload, uint64_t batch_bytes);

/* Finds the position that a START asks for, or says why there is none. */
int workload_enter(const struct workload *workload, const struct wire_start *start,
		   struct wire_started *started);

/* The latest COUNT, and how far it has got. A zeroed one is ready for use. */
struct count_job {
	bool has_begun;
	struct wire_count question;
	struct position from;
	struct step_count count;
};

void count_job_free(struct count_job *job);

/* Returns 1 with `steps` set, 0 at the deadline, to be called again, or an error. */
int workload_count(const struct workload *workload, struct count_job *job,
		   const struct wire_count *question, uint64_t deadline, uint64_t *steps);

/* Fills in all that a client is told but what only a server knows. */
void workload_describe(const struct workload *workload, struct wire_opened *opened);

/* The slot to make for a batch when `room` is left of the budget, or 0 if none fits. */
uint64_t workload_slot_size(const struct workload *workload, uint64_t batch_bytes, uint64_t room);

/* Grows an automatic budget to hold two such batches. Fails, with the size, if not even one fits.
 */
int workload_check_budget(struct workload *workload, uint64_t batch_bytes);
