#include "op/augment/mixing.h"

#include "base/half.h"
#include "simd/pixel.h"

/* Marsaglia and Tsang's method, as a logarithm, since a small shape gives tiny numbers. */
static double draw_log_gamma(double shape, struct rng *rng)
{
	double boost = shape < 1 ? log(1 - rng_between(rng, 0, 1)) / shape : 0;
	double d = shape + (shape < 1) - 1.0 / 3;

	for (;;) {
		double x = rng_normal(rng), v = pow(1 + x / sqrt(9 * d), 3);

		if (v > 0 && log(1 - rng_between(rng, 0, 1)) < x * x / 2 + d * (1 - v + log(v)))
			return log(d * v) + boost;
	}
}

static double draw_beta(double alpha, struct rng *rng)
{
	double first = draw_log_gamma(alpha, rng);

	return 1 / (1 + exp(draw_log_gamma(alpha, rng) - first));
}

#define BLEND(name, type, load, store) \
	VECTORISED static void name(typeof(type) *restrict a, typeof(type) *restrict b, \
				    size_t count, float share) \
	{ \
		for (size_t i = 0; i < count; i++) { \
			float one = load(a[i]), other = load(b[i]); \
\
			a[i] = store(one * share + other * (1 - share)); \
			b[i] = store(other * share + one * (1 - share)); \
		} \
	}

static INLINED uint8_t nearest_level(float value)
{
	return (uint8_t)to_level(value + 0.5F);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a type takes none */
BLEND(blend_bytes, uint8_t, (float), nearest_level)
BLEND(blend_floats, float, (float), (float))
BLEND(blend_halves, uint16_t, half_to_float, half_from_double)
BLEND(blend_bfloats, uint16_t, bfloat_to_float, bfloat_from_float)
/* NOLINTEND(bugprone-macro-parentheses) */

static void blend(void *a, void *b, size_t count, enum rf_dtype dtype, float share)
{
	if (dtype == RF_UINT8)
		blend_bytes(a, b, count, share);
	else if (dtype == RF_FLOAT32)
		blend_floats(a, b, count, share);
	else
		(dtype == RF_FLOAT16 ? blend_halves : blend_bfloats)(a, b, count, share);
}

VECTORISED static void swap_bytes(uint8_t *restrict a, uint8_t *restrict b, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint8_t kept = a[i];

		a[i] = b[i];
		b[i] = kept;
	}
}

static void swap_part(uint8_t *a, uint8_t *b, const struct tensor *images, struct rect part)
{
	size_t pixel = rf_dtype_size(images->dtype) * (images->hwc ? images->channels : 1);

	for (size_t plane = 0; plane < (images->hwc ? 1 : images->channels); plane++) {
		for (size_t y = part.top; y < part.top + part.height; y++) {
			size_t at = ((plane * images->room.height + y) * images->room.width +
				     part.left) *
				    pixel;

			swap_bytes(a + at, b + at, part.width * pixel);
		}
	}
}

/* Its middle is anywhere, and what lies outside is cut off. */
static void draw_cut(uint32_t length, double share, struct rng *rng, uint32_t *start,
		     uint32_t *count)
{
	uint32_t half = (uint32_t)(length * sqrt(1 - share)) / 2, middle = rng_below(rng, length);

	*start = middle - MIN(middle, half);
	*count = MIN(middle + half, length) - *start;
}

double mix_images(const struct mixing *mixing, const struct tensor *images, size_t rows,
		  struct rng *rng)
{
	double area = (double)images->room.width * images->room.height;
	size_t count = (size_t)area * images->channels, size = count * rf_dtype_size(images->dtype);
	double choice = rng_between(rng, 0, 1), share;
	bool cuts = choice >= mixing->mixup.p;
	uint8_t *data = images->data;
	struct rect part = { 0 };

	if (choice >= mixing->mixup.p + mixing->cutmix.p)
		return 1;
	share = draw_beta(cuts ? mixing->cutmix.alpha : mixing->mixup.alpha, rng);
	if (cuts) {
		draw_cut(images->room.height, share, rng, &part.top, &part.height);
		draw_cut(images->room.width, share, rng, &part.left, &part.width);
		share = 1 - (double)part.width * part.height / area;
	}
	for (size_t row = 0; row < rows / 2; row++) {
		uint8_t *a = data + row * size, *b = data + (rows - 1 - row) * size;

		if (cuts)
			swap_part(a, b, images, part);
		else
			blend(a, b, count, images->dtype, (float)share);
	}
	return share;
}

void mix_labels(const struct mixing *mixing, int64_t own, int64_t other, double share, float *to)
{
	for (uint32_t i = 0; i < mixing->num_classes; i++)
		to[i] = (float)(mixing->smoothing / mixing->num_classes);
	to[own] += (float)((1 - mixing->smoothing) * share);
	to[other] += (float)((1 - mixing->smoothing) * (1 - share));
}

int mixing_settle(struct mixing *mixing)
{
	double *mixup = &mixing->mixup.p, *cutmix = &mixing->cutmix.p;

	if (*mixup < 0 && *cutmix < 0)
		*mixup = 0.5;
	*mixup = *mixup < 0 ? 1 - *cutmix : *mixup;
	*cutmix = *cutmix < 0 ? 1 - *mixup : *cutmix;
	return *mixup + *cutmix > 1 + 1e-6
		       ? fail(EINVAL,
			      "a batch gets mixup or cutmix, so their p must add up to 1 or less")
		       : 0;
}

struct mixer_op {
	double alpha;
	struct number_list p;
};

static int bind_mixer(struct op *op, struct chain_settings *settings)
{
	const struct mixer_op *it = op_arguments(op);

	if (it->alpha < 0.001 || it->p.count > 1 || it->p.of[0] > 1)
		return fail(EINVAL, "alpha must be at least 0.001, and p a number from 0 to 1");
	*(op->ops->setting == SETTING_MIXUP ? &settings->mixing.mixup : &settings->mixing.cutmix) =
		(struct mixer){ it->alpha, it->p.count ? it->p.of[0] : -1 };
	return 0;
}

const struct op_ops op_mixup = {
	"mixup",
	{ PARAMETER(mixer_op, alpha, amount, "1"), PARAMETER(mixer_op, p, weights, "none") },
	.setting = SETTING_MIXUP,
	.bind = bind_mixer,
};

const struct op_ops op_cutmix = {
	"cutmix",
	{ PARAMETER(mixer_op, alpha, amount, "1"), PARAMETER(mixer_op, p, weights, "none") },
	.setting = SETTING_CUTMIX,
	.bind = bind_mixer,
};

static int bind_soft_labels(struct op *op, struct chain_settings *settings)
{
	const struct mixing *it = op_arguments(op);

	settings->mixing.num_classes = it->num_classes;
	settings->mixing.smoothing = it->smoothing;
	return 0;
}

const struct op_ops op_soft_labels = {
	"soft_labels",
	{ PARAMETER(mixing, num_classes, classes, "none"),
	  PARAMETER(mixing, smoothing, chance, "0") },
	.setting = SETTING_SOFT_LABELS,
	.bind = bind_soft_labels,
};
