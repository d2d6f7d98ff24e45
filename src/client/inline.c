/* workers=0: the producer runs in the caller, one batch at a time, into the same sealed slots. */
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "batch/slot.h"
#include "client/loader.h"
#include "dataset/sources/sources.h"
#include "worker/prefetcher.h"
#include "worker/producer.h"

#define MAX_PREFETCH_TURNS 8

struct own_slot {
	struct slot slot;
	bool lent;
};

struct inline_feed {
	struct workload workload;
	struct remote *remote;
	struct prefetcher prefetcher;
	struct task task;
	bool is_planned; /* the task is the next batch's already */
	struct count_job count;
	struct progress progress;
	VEC(struct own_slot) slots; /* `lent`, and the vector itself, need the slot map's lock */
	uint64_t last_id;
	int always_ready;
};

static int inline_open(struct rf_loader *loader, const char *const *specs, size_t count,
		       uint64_t divisor)
{
	struct opener opener = { &loader->options, loader->log };
	scoped(sources_free) source_vec sources = { 0 };
	struct inline_feed *feed = calloc(1, sizeof(*feed));
	struct wire_opened opened;
	int err;

	if (!feed)
		return fail_no_memory();
	feed->always_ready = -1;
	loader->feed_state = feed;
	if (loader->options.bpf == RF_BPF_ON)
		return fail(EINVAL, "bpf=on cannot run: with workers=0 there is nothing to watch");
	if ((err = remote_open(&loader->options, &feed->remote)) < 0)
		return err;
	opener.remote = feed->remote;
	err = sources_resolve(&sources, specs, count, &opener)
		      ?: workload_open(&feed->workload, &sources, &opener, divisor);
	if (err == 0)
		err = pipeline_start(feed->workload.pipeline, &feed->workload.read_plan,
				     &feed->progress);
	if (err < 0)
		return err;
	workload_describe(&feed->workload, &opened);
	loader_set_watch(loader, "none", "workers=0");
	loader_set_opened(loader, &opened);
	return 0;
}

static int inline_start(struct rf_loader *loader, const struct wire_start *start)
{
	struct inline_feed *feed = loader->feed_state;
	struct wire_started started;
	int err = workload_enter(&feed->workload, start, &started);

	if (err == 0) {
		loader_set_started(loader, &started);
		prefetcher_start(&feed->prefetcher, &feed->workload, &started.at);
	}
	feed->is_planned = false;
	return err;
}

static int inline_count(struct rf_loader *loader, const struct wire_count *question,
			uint64_t deadline, uint64_t *steps)
{
	struct inline_feed *feed = loader->feed_state;

	return workload_count(&feed->workload, &feed->count, question, deadline, steps);
}

int loader_refuse_row(struct rf_loader *loader, size_t row)
{
	struct inline_feed *feed = loader->feed_state;
	struct task *task = &feed->task;
	int result;

	if (loader->feed != &feed_inline || !loader->delivered_since_move || feed->is_planned)
		return fail(EINVAL, "there is no batch to make again");
	loader->next = loader->delivered[--loader->delivered_since_move % REMEMBERED_STEPS];
	loader->epoch_has_ended = false;
	loader->stats.batches--;
	loader->stats.samples -= draft_batch_rows(&task->builder.draft);
	loader->stats.bytes -= task->builder.draft.record_bytes;
	/* These were counted on delivery. */
	task->builder.draft.notes.count = 0;
	task_reset_work(task);
	result = task_replace_row(task, row);
	feed->is_planned = result == 0;
	return result < 0 ? loader_fail(loader, result) : 0;
}

/* Destroys free slots too small for `bytes`, and finds one that fits. Returns the bytes in use. */
static uint64_t drop_useless_slots(struct rf_loader *loader, uint64_t bytes, struct slot **fitting)
{
	struct inline_feed *feed = loader->feed_state;
	uint64_t used = 0;

	for (size_t i = feed->slots.count; i-- > 0;) {
		struct own_slot *own = &feed->slots.at[i];

		if (!own->lent && (!own->slot.memory || own->slot.size < bytes)) {
			slot_map_unmap(loader->slot_map, own->slot.id);
			slot_destroy(&own->slot);
			vec_remove(&feed->slots, own);
		}
	}
	vec_each (own, &feed->slots) {
		used += own->slot.size;
		if (!own->lent)
			*fitting = &own->slot;
	}
	return used;
}

static int find_slot(struct rf_loader *loader, uint64_t bytes, struct slot **slot)
{
	struct inline_feed *feed = loader->feed_state;
	int err = workload_check_budget(&feed->workload, bytes);
	uint64_t budget = workload_budget(&feed->workload);
	uint64_t used, size;

	loader->stats.memory_budget = (uint64_t)feed->workload.options.memory;
	if (err == 0)
		err = vec_reserve(&feed->slots, feed->slots.count + 1);
	if (err < 0)
		return err;
	*slot = NULL;
	used = drop_useless_slots(loader, bytes, slot);
	if (*slot)
		return 0;
	size = workload_slot_size(&feed->workload, bytes, budget - used);
	if (!size) {
		loader_explain_starved(loader, used, slot_size_for(bytes));
		return -ENOBUFS;
	}
	feed->slots.at[feed->slots.count].lent = false;
	*slot = &feed->slots.at[feed->slots.count].slot;
	err = slot_create(*slot, ++feed->last_id, size, loader->options.seal, &feed->progress);
	feed->slots.count += err == 0;
	return err;
}

static int produce(struct rf_loader *loader, struct slot **slot)
{
	struct inline_feed *feed = loader->feed_state;
	struct task *task = &feed->task;
	const struct submission *list = loader_submission(loader, 0);
	struct unread payload = { 0 };
	int result;

	task->ticket = (struct wire_ticket){ .kind = TICKET_POSITION, .at = loader->next };
	if (list) {
		task->ticket.kind = TICKET_INDICES;
		payload = (struct unread){ list->payload.at, list->payload.count };
	}
	result = feed->is_planned ? 0 : task_plan(task, &feed->workload, payload);
	feed->is_planned = false;
	if (result < 0)
		return result;
	do {
		uint64_t began = now_ns(), size = builder_needs(&task->builder);
		struct slice memory = { 0 };

		pthread_mutex_lock(&loader->slot_map->lock);
		result = size ? find_slot(loader, size, slot) : 0;
		pthread_mutex_unlock(&loader->slot_map->lock);
		task->work.slot_ns += now_ns() - began;
		if (result < 0)
			return result;
		if (size)
			memory = (struct slice){ (*slot)->memory, (*slot)->size };
		result = task_start(task, memory) ?: builder_finish(&task->builder, memory);
	} while (result == NEEDS_MEMORY);
	return result;
}

static int lend(struct rf_loader *loader, struct slot *slot, struct delivery *delivery)
{
	struct inline_feed *feed = loader->feed_state;
	bool is_new = slot->fd >= 0; /* NOLINT(clang-analyzer-core.*): a batch is never empty */
	scoped_fd int fd = is_new ? slot_share(slot, loader->options.seal) : -1;
	int err;

	if (is_new && fd < 0)
		return fd;
	delivery->ready = (struct wire_ready){
		.at = loader->next,
		.next = loader->next,
		.work = task_work(&feed->task),
	};
	if (!loader->options.submit) {
		err = order_next(&feed->workload.order, &delivery->ready.next);
		if (err < 0)
			return err;
		delivery->ready.steps = order_steps(&feed->workload.order, &delivery->ready.next);
	}
	pthread_mutex_lock(&loader->slot_map->lock);
	err = slot_map_lease(loader->slot_map, slot->id, fd, loader->options.seal == RF_SEAL_STRICT,
			     &delivery->batch);
	vec_each (own, &feed->slots) {
		own->lent |= err == 0 && &own->slot == slot;
		delivery->ready.status.memory_used += own->slot.size;
	}
	pthread_mutex_unlock(&loader->slot_map->lock);
	return err < 0 ? err : 1;
}

static int inline_next(struct rf_loader *loader, uint64_t deadline, struct delivery *delivery)
{
	struct inline_feed *feed = loader->feed_state;
	bool is_made_again = feed->is_planned;
	struct slot *slot = NULL;
	int result;

	for (int turn = 0; turn < MAX_PREFETCH_TURNS && feed->prefetcher.workload; turn++)
		if (prefetcher_advance(&feed->prefetcher, 0) > now_ns())
			break;
	result = produce(loader, &slot) ?: lend(loader, slot, delivery);
	if (!feed->remote->address)
		return result;
	if (result > 0 && !is_made_again)
		prefetcher_pass(&feed->prefetcher, &delivery->ready.next);
	remote_report(feed->remote, &loader->log);
	stats_page_post_network(&loader->reporter.stats_page->server, &(struct remote_figures){ 0 },
				feed->remote);
	return result;
}

static void inline_returned(void *context, uint64_t slot, enum return_kind kind)
{
	struct inline_feed *feed = ((struct rf_loader *)context)->feed_state;

	vec_each (own, &feed->slots)
		own->lent &= own->slot.id != slot;
}

static int inline_poll_fd(struct rf_loader *loader)
{
	struct inline_feed *feed = loader->feed_state;

	if (feed->always_ready < 0)
		feed->always_ready = eventfd(1, EFD_CLOEXEC);
	return feed->always_ready < 0 ? fail_errno("cannot make a descriptor to poll")
				      : feed->always_ready;
}

static void inline_close(struct rf_loader *loader)
{
	struct inline_feed *feed = loader->feed_state;

	if (!feed)
		return;
	vec_each (own, &feed->slots)
		slot_destroy(&own->slot);
	vec_free(&feed->slots);
	task_free(&feed->task);
	count_job_free(&feed->count);
	prefetcher_stop(&feed->prefetcher);
	workload_close(&feed->workload);
	remote_close(&feed->remote);
	close_fd(&feed->always_ready);
	free(feed);
}

const struct feed feed_inline = { inline_open,	   inline_start,   NULL,	 inline_next,
				  inline_returned, inline_poll_fd, inline_close, inline_count };
