/*
 * Varies one option at a time from the best setting so far. Those single trials only nominate:
 * the finalists then take turns with the defaults, which cancels a warming cache or a busy
 * neighbour, and have to win every round.
 */
#include "base/clock.h"
#include "base/options.h"
#include "base/parallel.h"
#include "cli/tune/tune.h"

#define FINALISTS 2
#define MIN_ROUNDS 4
#define MIN_GAIN 1.05
#define MAX_VARIANTS 5
#define MAX_WORKERS 1024

/* When each part ends, in percent of the budget. The rest is for a last trial that overruns. */
#define WARM_UP_ENDS 15
#define SEARCH_ENDS 55
#define ROUNDS_END 97

struct variants {
	struct setting at[MAX_VARIANTS];
	size_t count;
};

struct axis {
	const char *stage;
	/* Lists none if the user fixed the option, or it has no effect. */
	void (*vary)(const struct tuning *tuning, const struct candidate *base,
		     struct variants *variants);
};

static bool is_same_setting(const struct setting *a, const struct setting *b)
{
	return a->engine == b->engine && a->workers == b->workers && a->threads == b->threads &&
	       a->queue_depth == b->queue_depth;
}

static void offer(struct variants *variants, struct setting setting)
{
	for (size_t i = 0; i < variants->count; i++)
		if (is_same_setting(&variants->at[i], &setting))
			return;
	variants->at[variants->count++] = setting;
}

static void vary_engine(const struct tuning *tuning, const struct candidate *base,
			struct variants *variants)
{
	struct setting setting = base->setting;

	if (tuning->invocation->options.engine != RF_ENGINE_AUTO)
		return;
	for (setting.engine = RF_ENGINE_URING; setting.engine <= RF_ENGINE_MMAP; setting.engine++)
		offer(variants, setting);
}

static void vary_workers(const struct tuning *tuning, const struct candidate *base,
			 struct variants *variants)
{
	int64_t now = base->ran.workers;
	const int64_t counts[] = { now / 2, now * 2, tuning->cpus, now / 4, now * 4 };
	/* Beyond the CPUs, workers help only by waiting for storage. */
	int64_t most = CLAMP(2 * (int64_t)tuning->cpus, 8, MAX_WORKERS);
	struct setting setting = base->setting;

	if (tuning->invocation->options.workers != RF_AUTO)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		setting.workers = counts[i];
		if (counts[i] >= 1 && counts[i] <= most && counts[i] != now)
			offer(variants, setting);
	}
}

static void vary_threads(const struct tuning *tuning, const struct candidate *base,
			 struct variants *variants)
{
	const struct rf_options *options = &tuning->invocation->options;
	int64_t now = base->ran.threads;
	const int64_t counts[] = { now / 2, now * 2, now * 4 };
	struct setting setting = base->setting;

	if (options->threads != RF_AUTO || !(options_have_ops(options) || options->plugin))
		return;
	/* Left to the loader, the workers would change to suit the threads. */
	setting.workers = base->ran.workers;
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		setting.threads = counts[i];
		if (counts[i] >= 1 && counts[i] <= MAX_PARALLEL_THREADS)
			offer(variants, setting);
	}
}

static void vary_queue_depth(const struct tuning *tuning, const struct candidate *base,
			     struct variants *variants)
{
	static const int64_t depths[] = { 16, 256, 1024 };
	/* pread's few threads are all in use well before the deeper ones. */
	static const int64_t pread_depths[ARRAY_SIZE(depths)] = { 1, 4, 16 };
	struct setting setting = base->setting;

	if (tuning->invocation->options.queue_depth != RF_AUTO ||
	    base->ran.engine == RF_ENGINE_MMAP)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(depths); i++) {
		setting.queue_depth = base->ran.engine == RF_ENGINE_PREAD ? pread_depths[i]
									  : depths[i];
		offer(variants, setting);
	}
}

static const struct axis axes[] = {
	{ "trying engines", vary_engine },
	{ "trying workers", vary_workers },
	{ "trying threads", vary_threads },
	{ "trying queue depths", vary_queue_depth },
};

_Static_assert(1 + ARRAY_SIZE(axes) * MAX_VARIANTS <= MAX_CANDIDATES, "too few candidates");

static uint64_t time_until(const struct tuning *tuning, unsigned percent)
{
	uint64_t end = tuning->began + tuning->budget / 100 * percent;

	return end - MIN(end, now_ns());
}

/* A failure is the setting's own, unless it is the defaults' or the data's. */
static int try(struct tuning *tuning, struct candidate *candidate, uint64_t length)
{
	int err = *candidate->failure ? 0 : tune_measure(tuning, candidate, length);

	if (err == 0 || err == -EINTR || err == -EBADMSG || err == -ESTALE ||
	    candidate == tuning->candidates)
		return err;
	snprintf(candidate->failure, sizeof(candidate->failure), "%s", rf_last_error());
	candidate->rate = candidate->gain = 0;
	return 0;
}

/* The fastest that isn't yet a finalist, from `first` on, or NULL. */
static struct candidate *fastest(struct tuning *tuning, size_t first)
{
	struct candidate *best = NULL;

	for (struct candidate *one = tuning->candidates + first;
	     one < tuning->candidates + tuning->count; one++)
		if (!one->is_finalist && one->gain > (best ? best->gain : 0))
			best = one;
	return best;
}

static size_t count_trials_from(const struct tuning *tuning, const struct axis *axis,
				const struct candidate *base)
{
	size_t trials = 0;

	for (; axis < axes + ARRAY_SIZE(axes); axis++) {
		struct variants variants = { 0 };

		axis->vary(tuning, base, &variants);
		trials += variants.count ? variants.count + 2 : 0;
	}
	return MAX(trials, 1);
}

/* The base runs before and after its variants, and each is held to where it stood in between. */
static int explore(struct tuning *tuning, const struct axis *axis, struct candidate *base)
{
	struct candidate *first = tuning->candidates + tuning->count;
	struct variants variants = { 0 };
	size_t tried = 0;
	uint64_t length;
	double before;
	int err;

	axis->vary(tuning, base, &variants);
	for (size_t i = 0; i < variants.count; i++)
		tuning->candidates[tuning->count++].setting = variants.at[i];
	if (!variants.count || !time_until(tuning, SEARCH_ENDS))
		return 0;
	tune_announce(tuning, axis->stage);
	length = time_until(tuning, SEARCH_ENDS) / count_trials_from(tuning, axis, base);
	err = try(tuning, base, length);
	before = base->rate;
	while (err == 0 && tried < variants.count && time_until(tuning, SEARCH_ENDS))
		err = try(tuning, &first[tried++], length);
	if (err == 0)
		err = try(tuning, base, length);
	for (size_t i = 0; i < tried; i++) {
		double then = before +
			      (base->rate - before) * (double)(i + 1) / (double)(tried + 1);

		first[i].gain = then > 0 ? base->gain * first[i].rate / then : 0;
	}
	return err;
}

static int compare_numbers(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *numbers, size_t count)
{
	qsort(numbers, count, sizeof(*numbers), compare_numbers);
	return (numbers[(count - 1) / 2] + numbers[count / 2]) / 2;
}

static void score(struct candidate *finalist, const struct candidate *defaults, unsigned rounds)
{
	double rates[ROUNDS], gains[ROUNDS];

	for (unsigned round = 0; round < rounds; round++) {
		double standard = defaults->round_rates[round];

		rates[round] = finalist->round_rates[round];
		gains[round] = standard > 0 ? rates[round] / standard : 1;
		finalist->rounds_won += rates[round] > standard;
	}
	finalist->rate = median(rates, rounds);
	finalist->gain = median(gains, rounds);
}

static void judge(struct tuning *tuning, struct candidate *const *field, size_t count)
{
	for (size_t i = 0; tuning->rounds && i < count; i++)
		if (!*field[i]->failure)
			score(field[i], field[0], tuning->rounds);
	if (tuning->rounds < MIN_ROUNDS)
		return;
	tuning->outcome = TUNE_NONE_FASTER;
	for (size_t i = 1; i < count; i++) {
		if (field[i]->rounds_won == tuning->rounds &&
		    field[i]->gain >= MAX(MIN_GAIN, tuning->advised->gain)) {
			tuning->advised = field[i];
			tuning->outcome = TUNE_FOUND_FASTER;
		}
	}
}

static int hold_rounds(struct tuning *tuning)
{
	struct candidate *field[1 + FINALISTS] = { tuning->candidates };
	size_t count = 1;
	int err = 0;

	while (count < ARRAY_SIZE(field) && (field[count] = fastest(tuning, 1)))
		field[count++]->is_finalist = true;
	if (count == 1)
		return 0;
	tune_announce(tuning, "measuring the finalists against the defaults");
	while (err == 0 && tuning->rounds < ROUNDS) {
		uint64_t length = time_until(tuning, ROUNDS_END) / (ROUNDS - tuning->rounds) /
				  count;

		/* Every other round runs backwards, so a steady drift loses someone a round. */
		for (size_t turn = 0; err == 0 && turn < count; turn++) {
			struct candidate *one = field[tuning->rounds % 2 ? count - 1 - turn : turn];

			err = try(tuning, one, length);
			one->round_rates[tuning->rounds] = one->rate;
		}
		tuning->rounds += err == 0;
	}
	judge(tuning, field, count);
	return err;
}

/* Naming the engine that the loader chose anyway seems to gain only by chance. */
static bool is_worth_building_on(const struct candidate *variant, const struct candidate *base)
{
	return variant->gain >= base->gain * MIN_GAIN &&
	       !is_same_setting(&variant->ran, &base->ran);
}

static bool has_runnable_variants(const struct tuning *tuning)
{
	for (size_t i = 1; i < tuning->count; i++)
		if (!*tuning->candidates[i].failure)
			return true;
	return false;
}

int tune_search(struct tuning *tuning)
{
	const struct rf_options *options = &tuning->invocation->options;
	struct candidate *base = tuning->candidates;
	int err;

	*base = (struct candidate){
		{ options->engine, options->workers, options->threads, options->queue_depth },
		.gain = 1,
	};
	tuning->count = 1;
	tuning->advised = base;
	tuning->outcome = TUNE_UNFINISHED;
	err = tune_warm_up(tuning, base, tuning->budget / 100 * WARM_UP_ENDS);
	for (size_t i = 0; err == 0 && i < ARRAY_SIZE(axes); i++) {
		struct candidate *best;

		err = explore(tuning, &axes[i], base);
		best = fastest(tuning, 0);
		if (best && is_worth_building_on(best, base))
			base = best;
	}
	if (err == 0 && !has_runnable_variants(tuning))
		tuning->outcome = TUNE_NOTHING_TO_VARY;
	else if (err == 0)
		err = hold_rounds(tuning);
	return err == -EINTR ? 0 : err;
}
