/* One trial: a loader that reads on from where the last stopped, so none finds another's pages. */
#include "base/clock.h"
#include "cli/tune/tune.h"
#include "io/engine.h"

#define LOOK_UP_EVERY_MS 100

/* A hopeless setting may take this many times its share of the time, and no more. */
#define MAX_OVERRUN 3

struct mark {
	uint64_t at, batches, samples;
};

struct trial {
	struct tuning *tuning;
	struct rf_loader *loader;
	uint64_t give_up_at;
	struct mark latest;
	bool epoch_has_ended;
};

volatile sig_atomic_t tune_stop_signal;

void tune_announce(const struct tuning *tuning, const char *stage)
{
	if (!tuning->bar.shown)
		fprintf(stderr, "ringfeed: %s\n", stage);
}

static bool must_stop(void *context)
{
	struct trial *trial = context;
	struct tuning *tuning = trial->tuning;
	uint64_t now = now_ns();

	/* The last second is drawn once, at the end. */
	if (tuning->began)
		progress_bar_update(&tuning->bar,
				    MIN((now - tuning->began) / SECOND, tuning->bar.total - 1));
	return tune_stop_signal || now >= trial->give_up_at;
}

static int open_loader(struct trial *trial, const struct setting *setting)
{
	const struct invocation *invocation = trial->tuning->invocation;
	struct rf_options options = invocation->options;

	options.engine = setting->engine;
	options.workers = setting->workers;
	options.threads = setting->threads;
	options.queue_depth = setting->queue_depth;
	options.cancel_open = must_stop;
	options.cancel_context = trial;
	/* Loading the probes would take a CPU for much of each trial. */
	if (options.bpf == RF_BPF_AUTO)
		options.bpf = RF_BPF_OFF;
	/* Later loaders would only repeat the first one's warnings. */
	if (trial->tuning->place) {
		options.state = trial->tuning->place;
		options.log = NULL;
	}
	return rf_open_sources(invocation->operands.at, invocation->operands.count, &options,
			       &trial->loader);
}

static int drop_batch(struct trial *trial)
{
	struct rf_batch *batch;
	int result;

	do {
		if (must_stop(trial))
			return -EINTR;
		result = rf_next_timeout(trial->loader, &batch, LOOK_UP_EVERY_MS);
		trial->epoch_has_ended |= result == 0;
	} while (result == 0 || result == -EAGAIN || result == -EINTR);
	if (result < 0)
		return result;
	trial->latest = (struct mark){ now_ns(), trial->latest.batches + 1,
				       trial->latest.samples + rf_batch_size(batch) };
	rf_batch_release(batch);
	return 0;
}

/* Workers finish their batches in bursts, so a fair count takes as many from each. */
static int drop_batches(struct trial *trial, uint64_t until, uint64_t most, bool ends_with_epoch)
{
	uint64_t workers = MAX(rf_loader_stats(trial->loader)->workers, 1);
	uint64_t dropped = 0;
	int err;

	do
		err = drop_batch(trial);
	while (err == 0 && (++dropped % workers || (trial->latest.at < until && dropped < most &&
						    !(ends_with_epoch && trial->epoch_has_ended))));
	return err;
}

static void record(const struct trial *trial, const struct mark *since, struct candidate *candidate)
{
	const struct rf_stats *stats = rf_loader_stats(trial->loader);

	candidate->trials++;
	candidate->rate = (double)(trial->latest.samples - since->samples) /
			  to_seconds(MAX(trial->latest.at - since->at, 1));
	candidate->ran = candidate->setting;
	candidate->ran.workers = (int64_t)stats->workers;
	candidate->ran.threads = (int64_t)stats->threads;
	for (enum rf_engine engine = RF_ENGINE_URING; engine <= RF_ENGINE_MMAP; engine++)
		if (same_text(stats->engine, engine_ops_for(engine)->name))
			candidate->ran.engine = engine;
	snprintf(candidate->verdict, sizeof(candidate->verdict), "%s", stats->verdict);
}

static int close_loader(struct trial *trial, int err)
{
	struct tuning *tuning = trial->tuning;
	const char *state;

	if (err == 0)
		err = rf_save_state(trial->loader, 0, &state);
	if (err == 0) {
		free(tuning->place);
		tuning->place = strdup(state);
		err = tuning->place ? 0 : fail_no_memory();
	}
	rf_close(trial->loader);
	return err;
}

int tune_warm_up(struct tuning *tuning, struct candidate *defaults, uint64_t length)
{
	struct trial trial = { tuning, .give_up_at = NEVER };
	int err = open_loader(&trial, &defaults->setting);
	struct mark opened = { now_ns() };

	if (err == 0)
		err = drop_batches(&trial, 0, 0, false);
	if (err < 0)
		return close_loader(&trial, err);
	tuning->began = now_ns();
	tuning->shortest_trial = 2 * (tuning->began - opened.at);
	tuning->bar = progress_bar_start("s", divide_up(tuning->budget, SECOND));
	tune_announce(tuning, "warming up");
	err = drop_batches(&trial, tuning->began + length, tuning->most_steps, true);
	tuning->warmed_whole_epoch = trial.epoch_has_ended;
	if (err == 0)
		record(&trial, &opened, defaults);
	return close_loader(&trial, err);
}

int tune_measure(struct tuning *tuning, struct candidate *candidate, uint64_t length)
{
	uint64_t began = now_ns();
	uint64_t end = tuning->began + tuning->budget;
	struct trial trial = { tuning, .give_up_at = end };
	int err = open_loader(&trial, &candidate->setting);
	struct mark opened = { now_ns() }, settled;

	trial.give_up_at = MIN(end, opened.at + MAX_OVERRUN * MAX(length, tuning->shortest_trial));
	/* The first batches pay for new slots, and the last trial read ahead for them. */
	if (err == 0)
		err = drop_batches(&trial, began + length / 4, tuning->most_steps / 4, false);
	settled = trial.latest;
	if (err == 0)
		err = drop_batches(&trial, began + length, tuning->most_steps, false);
	/* One that was given up on is rated by all that it managed. */
	if (err == -EINTR && !tune_stop_signal && now_ns() < end) {
		trial.latest.at = now_ns();
		settled = opened;
		err = 0;
	}
	if (err == 0)
		record(&trial, &settled, candidate);
	return close_loader(&trial, err);
}
