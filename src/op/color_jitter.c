#include "op/augment.h"
#include "op/colour.h"

struct jitter_step {
	void (*adjust)(struct picture *picture, double amount);
	struct range range;
	double neutral;
};

int color_jitter(struct picture *picture, const struct color_jitter *jitter, struct rng *rng)
{
	struct jitter_step steps[] = {
		{ adjust_brightness, jitter->brightness, 1 },
		{ adjust_contrast, jitter->contrast, 1 },
		{ adjust_saturation, jitter->saturation, 1 },
		{ adjust_hue, jitter->hue, 0 },
	};

	for (uint32_t left = ARRAY_SIZE(steps); left > 0; left--) {
		uint32_t chosen = rng_below(rng, left);
		struct jitter_step step = steps[chosen];

		steps[chosen] = steps[left - 1];
		if (step.range.low != step.neutral || step.range.high != step.neutral)
			step.adjust(picture, rng_between(rng, step.range.low, step.range.high));
	}
	return 0;
}
