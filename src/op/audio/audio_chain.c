#include "op/audio/audio_chain.h"

#include "base/error.h"

/* Encoders pad a sound's end by less than this, and no word is so short. */
#define HARMLESS_CUT 0.1

static struct range durations_after(const struct audio_op *op, struct range before)
{
	switch (op->kind) {
	case AUDIO_RANDOM_SPAN:
	case AUDIO_PAD_OR_TRIM:
		return (struct range){ op->seconds, op->seconds };
	case AUDIO_PAD:
		return (struct range){ MAX(before.low, op->seconds),
				       MAX(before.high, op->seconds) };
	case AUDIO_TRIM:
		return (struct range){ MIN(before.low, op->seconds),
				       MIN(before.high, op->seconds) };
	case AUDIO_SPEED:
		return (struct range){ before.low / op->factor.high, before.high / op->factor.low };
	case AUDIO_GAIN:
		break;
	}
	return before;
}

struct range audio_chain_durations(const struct audio_chain *chain, double seconds)
{
	struct time_span span = { 0, INFINITY };
	struct range range;

	if (!span_op_has_fields(&chain->span))
		span_op_evaluate(&chain->span, &span);
	range.low = range.high = MIN(MAX(seconds - span.start, 0), span.duration);
	for (const struct audio_op *op = chain->ops; op < chain->ops + chain->count; op++) {
		struct range after = durations_after(op, range);

		range = op->chance == 1 ? after
					: (struct range){ MIN(range.low, after.low),
							  MAX(range.high, after.high) };
	}
	return range;
}

double audio_chain_fixed_seconds(const struct audio_chain *chain)
{
	double least = audio_chain_durations(chain, 0).low;

	return least == audio_chain_durations(chain, INFINITY).high ? least : 0;
}

bool audio_chain_needs_length(const struct audio_chain *chain)
{
	for (uint32_t i = 0; i < chain->count; i++)
		if (chain->ops[i].kind == AUDIO_RANDOM_SPAN)
			return true;
	return audio_chain_fixed_seconds(chain) == 0;
}

static double draw_speed(const struct audio_op *op, struct rng *rng)
{
	uint32_t steps = (uint32_t)((op->factor.high - op->factor.low) / op->step + 1e-6);

	return MIN(op->factor.low + rng_below(rng, steps + 1) * op->step, op->factor.high);
}

static void apply(const struct audio_op *op, struct audio_plan *plan, struct rng *rng)
{
	if (op->kind == AUDIO_GAIN) {
		plan->gain *= pow(10, rng_between(rng, op->db.low, op->db.high) / 20);
	} else if (op->kind == AUDIO_SPEED) {
		double factor = draw_speed(op, rng);

		plan->speed *= factor;
		plan->signal /= factor;
		plan->total /= factor;
	} else {
		double skipped = op->kind == AUDIO_RANDOM_SPAN && plan->signal > op->seconds
					 ? rng_between(rng, 0, plan->signal - op->seconds)
					 : 0;

		plan->start += skipped * plan->speed;
		plan->total = durations_after(op, (struct range){ plan->total, plan->total }).high;
		plan->signal = MIN(plan->signal - skipped, plan->total);
	}
}

int audio_chain_plan(const struct audio_chain *chain, struct time_span span, double seconds,
		     uint64_t key, struct audio_plan *plan)
{
	double left = MIN(seconds - span.start, span.duration);

	if (left <= 0)
		return fail_past_the_end(span.start);
	*plan = (struct audio_plan){ span.start, left, left, 1, 1 };
	for (uint32_t i = 0; i < chain->count; i++) {
		struct rng rng = { key_derive(key, i) };
		const struct audio_op *op = &chain->ops[i];

		/* Some files must be decoded to be measured, so the render finds out. */
		plan->must_end = op->is_implied && chain->may_have_transcript &&
				 plan->signal > op->seconds + HARMLESS_CUT;
		if (rng_chance(&rng, op->chance))
			apply(op, plan, &rng);
		plan->signal += plan->must_end ? HARMLESS_CUT : 0;
	}
	return 0;
}
