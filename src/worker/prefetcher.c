#include "worker/prefetcher.h"

#include "base/tree.h"
#include <sys/resource.h>

#include "base/cleanup.h"
#include "cache/range.h"
#include "io/listing.h"
#include "order/grouped.h"

#define TIME_FOR_A_TURN MILLISECOND
#define MAX_SAMPLES_AHEAD MIB
#define EXTENTS_BETWEEN_CLOCKS 256

enum {
	IS_AHEAD = 1, /* as far as it may be */
	IS_OUT_OF_TIME,
};

/* Hanging up releases every range. */
static void plan_anew(struct prefetcher *it)
{
	connection_close(&it->connection);
	tdestroy(take(it->by_key), free);
	TAILQ_INIT(&it->by_step);
	it->bytes = it->count = it->free_ids.count = 0;
	it->next = it->oldest;
	it->planned = it->made;
	it->epoch_end = it->epoch_end > it->made ? 0 : it->epoch_end;
	it->has_indices = false;
}

void prefetcher_stop(struct prefetcher *it)
{
	plan_anew(it);
	grouped_free(&it->order);
	batch_indices_free(&it->indices);
	vec_free(&it->free_ids);
	*it = (struct prefetcher){ 0 };
}

void prefetcher_start(struct prefetcher *it, const struct workload *workload,
		      const struct position *at)
{
	struct rlimit files = { .rlim_max = 1024 };

	prefetcher_stop(it);
	if (!workload->read_plan.has_prefetcher)
		return;
	/* The fetcher has a descriptor for each. */
	getrlimit(RLIMIT_NOFILE, &files);
	*it = (struct prefetcher){ workload,
				   workload->order,
				   { workload->dataset.remote },
				   .oldest = *at,
				   .most = MIN(files.rlim_max / 2, MAX_HOLDS_AHEAD) };
	it->order.memo = NULL;
	plan_anew(it);
	if (grouped_init(&it->order) < 0)
		prefetcher_stop(it);
}

void prefetcher_pass(struct prefetcher *it, const struct position *next)
{
	it->oldest = *next;
	if (++it->made <= it->planned)
		return;
	it->planned = it->made;
	it->next = *next;
	it->has_indices = false;
}

/* Until the oldest step is planned, any of them may be needed again. */
static int release_used(struct prefetcher *it)
{
	struct held_range *range;

	while (it->planned > it->made && (range = TAILQ_FIRST(&it->by_step)) &&
	       range->last_step < it->made) {
		int err = connection_tell(&it->connection,
					  &(struct remote_request){ range->id, VERB_RELEASE }, "");

		if (err < 0 || (err = vec_push(&it->free_ids, range->id)) < 0)
			return err;
		TAILQ_REMOVE(&it->by_step, range, link);
		tdelete(range, &it->by_key, compare_leading_pointers);
		it->bytes -= range->bytes;
		it->count--;
		free(range);
	}
	return 0;
}

static int hold(struct prefetcher *it, const void *key, struct remote_source source)
{
	struct remote_request *request = &source.request;
	uint64_t bytes = range_footprint(request->expected_size ?: request->item.size);
	scoped_free struct held_range *range = NULL;
	int err;

	/* Workers ask for whatever the oldest step needs beyond that. */
	if (it->count == it->most)
		return it->planned > it->made ? IS_AHEAD : 0;
	if (it->planned > it->made && it->bytes + bytes > it->workload->cache_plan.budget)
		return IS_AHEAD;
	request->verb = VERB_HOLD;
	request->id = it->free_ids.count ? it->free_ids.at[it->free_ids.count - 1] : it->count;
	err = connection_tell(&it->connection, request,
			      source.name ? path_join(source.folder, source.name).text
					  : source.folder);
	if (err < 0 || !(range = malloc(sizeof(*range))))
		return err ?: -ENOMEM;
	*range = (struct held_range){ key, .last_step = it->planned, bytes, (uint32_t)request->id };
	if (!tsearch(range, &it->by_key, compare_leading_pointers))
		return -ENOMEM;
	it->free_ids.count -= it->free_ids.count > 0;
	it->bytes += bytes;
	it->count++;
	TAILQ_INSERT_TAIL(&it->by_step, range, link);
	range = NULL;
	return 0;
}

static int plan_extent(struct prefetcher *it, const struct table_plan *plan, uint64_t sample)
{
	const struct table *table = &it->workload->dataset.tables.at[plan->table];
	const struct shard *shard = table_shard(table, sample);
	const struct file *file = &it->workload->dataset.files.at[shard->file];
	struct held_range wanted = { 0 }, **node;
	struct extent extent = { 0 };

	if (file->remote && file->is_folder)
		format_locate(shard, sample - shard->first, table->wanted, &extent);
	if ((!extent.size && !file->ranges.count) ||
	    plan_leaves_unread(plan, shard, file, extent.size))
		return 0;
	wanted.key = extent.name ?: (const void *)file_range_of(file, sample);
	node = (struct held_range **)tfind(&wanted, &it->by_key, compare_leading_pointers);
	if (!node)
		return hold(it, wanted.key,
			    remote_source_of(file, sample, extent.name, extent.size));
	(*node)->last_step = it->planned;
	TAILQ_REMOVE(&it->by_step, *node, link);
	TAILQ_INSERT_TAIL(&it->by_step, *node, link);
	return 0;
}

/* A run may end with its epoch, so the next is fetched only as far as workers make batches ahead.
 */
static bool is_far_enough(const struct prefetcher *it, uint64_t unconsumed)
{
	uint64_t consumed = it->made - MIN(unconsumed, it->made);

	if (it->planned < consumed + (uint64_t)MAX(it->workload->options.prefetch, 1))
		return false;
	return (it->epoch_end && it->epoch_end >= consumed) ||
	       (it->planned - it->made) * it->indices.samples.count >= MAX_SAMPLES_AHEAD;
}

static int plan_step(struct prefetcher *it, uint64_t deadline)
{
	const struct workload *workload = it->workload;
	size_t tables = workload->pipeline->tables.count;
	uint64_t epoch = it->next.epoch;
	int result = it->has_indices ? 0 : order_batch(&it->order, &it->next, &it->indices);

	it->extents_planned = it->has_indices ? it->extents_planned : 0;
	it->has_indices = true;
	while (result == 0 && it->extents_planned < it->indices.samples.count * tables) {
		result = plan_extent(
			it, &workload->pipeline->tables.at[it->extents_planned % tables],
			(uint64_t)it->indices.samples.at[it->extents_planned / tables]);
		if (result == 0 && ++it->extents_planned % EXTENTS_BETWEEN_CLOCKS == 0 &&
		    now_ns() > deadline)
			result = IS_OUT_OF_TIME;
	}
	if (result || (result = order_next(&it->order, &it->next)) < 0)
		return result;
	it->has_indices = false;
	it->planned++;
	it->epoch_end = it->next.epoch == epoch ? it->epoch_end : it->planned;
	return now_ns() > deadline ? IS_OUT_OF_TIME : 0;
}

uint64_t prefetcher_advance(struct prefetcher *it, uint64_t unconsumed)
{
	uint64_t now, restarts;
	int result = 0;

	if (!it->workload)
		return NEVER;
	now = now_ns();
	restarts = remote_figures(it->connection.remote).restarts;
	if (restarts != it->restarts)
		plan_anew(it);
	it->restarts = restarts;
	while (result == 0)
		result = release_used(it)
				 ?: is_far_enough(it, unconsumed)
				    ? IS_AHEAD
				    : plan_step(it, now + TIME_FOR_A_TURN);
	if (result == -EPIPE)
		plan_anew(it);
	if (result == -EPIPE || result == -EAGAIN)
		return now + MILLISECOND;
	/* Workers meet the same error, and have a batch to report it against. */
	if (result < 0)
		prefetcher_stop(it);
	return result == IS_OUT_OF_TIME ? now : NEVER;
}
