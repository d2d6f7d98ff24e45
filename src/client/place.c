/* Where a loader is in its order: saving that, moving it, and giving it batches to make instead. */
#include "base/clock.h"
#include "base/options.h"
#include "client/loader.h"
#include "order/order.h"

static void forget_submissions(struct rf_loader *loader)
{
	vec_each (submission, &loader->submissions)
		vec_free(&submission->payload);
	loader->submissions.count = loader->submissions_done = loader->done_early = 0;
}

void loader_free_place(struct rf_loader *loader)
{
	forget_submissions(loader);
	vec_free(&loader->submissions);
}

int loader_move(struct rf_loader *loader, const struct position *at, bool finds_epoch)
{
	struct wire_start start = { .submitted = loader->options.submit,
				    .any_order = loader->any_order,
				    .finds_epoch = finds_epoch,
				    .joins = !at,
				    .at = at ? *at : (struct position){ 0 } };
	int err;

	forget_submissions(loader);
	err = loader->feed->start(loader, &start);
	if (err < 0)
		return err;
	loader->epoch_has_ended = false;
	loader->skipped_this_epoch = 0;
	loader->delivered_since_move = 0;
	loader->entered = loader->next;
	loader->ended_steps = 0;
	return 0;
}

static int check_follows_order(const struct rf_loader *loader)
{
	return loader->options.submit
		       ? fail(EINVAL, "with submit, the order is the caller's, and so is its state")
		       : 0;
}

int rf_seek_epoch(struct rf_loader *loader, uint64_t epoch)
{
	int err = loader_check_usable(loader);

	if (err == 0 && epoch > MAX_EPOCHS)
		err = fail(EINVAL, "there is no epoch %lu: the last is %d", epoch, MAX_EPOCHS);
	return err < 0 ? err : loader_move(loader, &(struct position){ .epoch = epoch }, true);
}

int rf_load_state(struct rf_loader *loader, const char *state)
{
	struct position at;
	int err = loader_check_usable(loader) ?: check_follows_order(loader);

	if (err < 0)
		return err;
	err = state_read(state ? state : "", &loader->facts, &at)
		      ?: loader_move(loader, &at, false);
	return err < 0 ? fail_within(err, "cannot resume from the state") : 0;
}

/* A loader that has failed still knows how far it got, which is when a checkpoint matters most. */
int rf_save_state(struct rf_loader *loader, uint64_t unconsumed, const char **state)
{
	uint64_t known = MIN(loader->delivered_since_move, REMEMBERED_STEPS);
	int err = check_follows_order(loader);

	if (err < 0)
		return err;
	if (unconsumed > known)
		return fail(ERANGE, "cannot go back %lu batches: only the last %lu are known",
			    unconsumed, known);
	state_write(loader->state, &loader->facts,
		    unconsumed ? &loader->delivered[(loader->delivered_since_move - unconsumed) %
						    REMEMBERED_STEPS]
			       : &loader->next);
	*state = loader->state;
	return 0;
}

uint64_t rf_epoch(const struct rf_loader *loader)
{
	return loader->next.epoch;
}

uint64_t rf_step(const struct rf_loader *loader)
{
	return loader->next.step;
}

int loader_count_steps(struct rf_loader *loader, uint64_t epoch, bool from_start, uint64_t deadline,
		       uint64_t *steps)
{
	struct wire_count question = { .at = loader->entered };
	uint64_t *known = &loader->next_steps;
	int result = 1;

	if (!from_start && epoch + 1 == loader->next.epoch && loader->ended_steps) {
		known = &loader->ended_steps;
	} else if (from_start || epoch != loader->next.epoch) {
		question = (struct wire_count){ true, { .epoch = epoch } };
		known = &loader->fresh.steps;
		*known = loader->fresh.epoch == epoch ? *known : 0;
		loader->fresh.epoch = epoch;
	}
	if (!*known && !loader->options.submit && (result = loader_check_usable(loader)) == 0)
		result = loader->feed->count(loader, &question, deadline, known);
	/* A loader that has failed will run no other epoch, and may still know its own. */
	if (result < 0 && loader->error && loader->next_steps) {
		known = &loader->next_steps;
		result = 1;
	}
	if (result > 0)
		*steps = *known;
	return result;
}

uint64_t rf_step_count(const struct rf_loader *loader)
{
	uint64_t steps = 0;

	loader_count_steps((struct rf_loader *)loader, loader->next.epoch - loader->epoch_has_ended,
			   false, NEVER, &steps);
	return steps;
}

int loader_submit(struct rf_loader *loader, enum ticket_kind kind, int32_t worker,
		  const void *payload, size_t size)
{
	struct submission submission = { kind, worker };
	int err = loader_check_usable(loader);

	if (err < 0)
		return err;
	if (!loader->options.submit)
		return fail(EINVAL, "this loader follows its own order; open it with submit");
	if (worker < ANY_WORKER || worker >= (int64_t)loader->stats.workers)
		return fail(EINVAL, "there is no worker %d", worker);
	if (bytes_append(&submission.payload, payload, size) < 0 ||
	    vec_push(&loader->submissions, submission) < 0) {
		vec_free(&submission.payload);
		return -ENOMEM;
	}
	if (loader->feed->submit)
		loader->feed->submit(loader);
	return 0;
}

const struct submission *loader_submission(const struct rf_loader *loader, uint64_t ahead)
{
	return ahead < loader->submissions.count - loader->submissions_done
		       ? &loader->submissions.at[loader->submissions_done + ahead]
		       : NULL;
}

bool loader_expects(const struct rf_loader *loader, const struct position *at)
{
	const struct submission *list = loader_submission(loader, at->step - loader->next.step);

	return loader->any_order ? list && !list->is_done
				 : memcmp(at, &loader->next, sizeof(*at)) == 0;
}

static void finish_submission(struct rf_loader *loader, uint64_t ahead)
{
	struct submission *lists = loader->submissions.at;
	size_t done = loader->submissions_done;

	vec_free(&lists[done + ahead].payload);
	lists[done + ahead].is_done = true;
	loader->done_early++;
	for (; done < loader->submissions.count && lists[done].is_done; done++) {
		loader->done_early--;
		loader->next.step++;
	}
	loader->submissions_done = done;
	/* Closing the gap only once it is half of the queue keeps a long one cheap. */
	if (2 * done < loader->submissions.count)
		return;
	loader->submissions.count -= done;
	loader->submissions_done = 0;
	memmove(lists, lists + done, loader->submissions.count * sizeof(*lists));
}

int rf_submit(struct rf_loader *loader, const int64_t *indices, size_t count)
{
	return indices_check(indices, indices ? count : 0, loader->samples)
		       ?: loader_submit(loader, TICKET_INDICES, ANY_WORKER, indices,
					count * sizeof(*indices));
}

void loader_advance(struct rf_loader *loader, const struct wire_ready *ready)
{
	if (loader->options.submit) {
		finish_submission(loader, ready->at.step - loader->next.step);
		return;
	}
	loader->delivered[loader->delivered_since_move++ % REMEMBERED_STEPS] = ready->at;
	loader->next = ready->next;
	loader->epoch_has_ended = ready->next.epoch != ready->at.epoch;
	if (loader->epoch_has_ended) {
		loader->ended_steps = ready->at.step + 1;
		loader->entered = ready->next;
		loader->next_steps = ready->steps;
	}
}
