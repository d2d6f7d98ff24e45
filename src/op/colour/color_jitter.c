#include "op/colour/color_jitter.h"

#include "op/colour/colour.h"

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

static int run_color_jitter(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	return lazy_evaluate(image, false) ?: color_jitter(&image->picture, op_arguments(op), rng);
}

const struct op_ops op_color_jitter = {
	"color_jitter",
	{
		PARAMETER(color_jitter, brightness, factor, "0"),
		PARAMETER(color_jitter, contrast, factor, "0"),
		PARAMETER(color_jitter, saturation, factor, "0"),
		PARAMETER(color_jitter, hue, hue, "0"),
	},
	.is_random = true,
	.run = run_color_jitter,
};
