/* timm's RandAugment, from its config string. */
#include "base/number.h"
#include "op/augment/augment.h"

#define FULL_MAGNITUDE 10.0
#define UNIFORM_ABOVE 100

struct timm {
	char config[WORD_MAX];
	enum interpolation interpolation;
	uint8_t fill[3];
	double translate_pct;
	double magnitude, noise, most, layers, chance, increases;
};

/* Identity stands for inverting. */
static const enum augment_op choices[] = {
	AUGMENT_AUTOCONTRAST, AUGMENT_EQUALIZE,	   AUGMENT_IDENTITY,	 AUGMENT_ROTATE,
	AUGMENT_POSTERIZE,    AUGMENT_SOLARIZE,	   AUGMENT_SOLARIZE_ADD, AUGMENT_COLOR,
	AUGMENT_CONTRAST,     AUGMENT_BRIGHTNESS,  AUGMENT_SHARPNESS,	 AUGMENT_SHEAR_X,
	AUGMENT_SHEAR_Y,      AUGMENT_TRANSLATE_X, AUGMENT_TRANSLATE_Y,
};

static int bind_timm(struct op *op, struct chain_settings *settings)
{
	struct timm *it = op_arguments(op);
	const struct {
		const char *key;
		double *value, fallback, most;
	} keys[] = {
		{ "mstd", &it->noise, 0, INFINITY }, { "mmax", &it->most, FULL_MAGNITUDE, 100 },
		{ "inc", &it->increases, 0, 1 },     { "m", &it->magnitude, FULL_MAGNITUDE, 100 },
		{ "n", &it->layers, 2, 100 },	     { "p", &it->chance, 0.5, 1 },
	};
	const char *at = it->config + strlen("rand");
	bool is_sound = strncmp(it->config, "rand", strlen("rand")) == 0;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		*keys[i].value = keys[i].fallback;
	while (is_sound && *at == '-') {
		size_t i = 0, length;
		struct number number;

		for (at++;
		     i < ARRAY_SIZE(keys) && strncmp(at, keys[i].key, strlen(keys[i].key)) != 0;)
			i++;
		if (!(is_sound = i < ARRAY_SIZE(keys)))
			break;
		at += strlen(keys[i].key);
		at += length = number_parse(at, strcspn(at, "-"), '.', &number);
		*keys[i].value = !length			? NAN
				 : number.kind == NUMBER_SIGNED ? (double)number.whole
								: number.real;
		is_sound = *keys[i].value <= keys[i].most;
	}
	if (is_sound && !*at)
		return 0;
	return fail(EINVAL,
		    "config must be like 'rand-m9-mstd0.5-inc1', with m, n, p, mstd, mmax and inc, "
		    "not '%s'",
		    it->config);
}

static double amount_of(const struct timm *it, enum augment_op op, double level, double sign,
			struct size size)
{
	bool increases = it->increases >= 1;

	switch (op) {
	case AUGMENT_ROTATE:
		return sign * level * 30;
	case AUGMENT_SHEAR_X:
	case AUGMENT_SHEAR_Y:
		return sign * level * 0.3;
	case AUGMENT_TRANSLATE_X:
	case AUGMENT_TRANSLATE_Y:
		return sign * level * it->translate_pct *
		       (op == AUGMENT_TRANSLATE_X ? size.width : size.height);
	case AUGMENT_POSTERIZE:
		return increases ? 4 - floor(level * 4) : floor(level * 4);
	case AUGMENT_SOLARIZE:
		return fabs((increases ? 256 : 0) - MIN(floor(level * 256), 256));
	case AUGMENT_SOLARIZE_ADD:
		return floor(level * 110);
	default:
		return increases ? MAX(1 + sign * level * 0.9, 0.1) : level * 1.8 + 0.1;
	}
}

static int run_layer(const struct timm *it, struct lazy_image *image, struct rng *rng)
{
	enum augment_op op = choices[rng_below(rng, ARRAY_SIZE(choices))];
	enum interpolation interpolation = it->interpolation;
	double magnitude, sign;

	if (!rng_chance(rng, it->chance))
		return 0;
	if (op == AUGMENT_IDENTITY)
		return augment_apply(image, AUGMENT_SOLARIZE, 0, interpolation, it->fill);
	magnitude = it->noise > UNIFORM_ABOVE ? rng_between(rng, 0, it->magnitude)
					      : it->magnitude + it->noise * rng_normal(rng);
	magnitude = CLAMP(magnitude, 0, it->most > 0 ? it->most : FULL_MAGNITUDE);
	sign = rng_below(rng, 2) ? -1 : 1;
	if (interpolation == INTERPOLATION_RANDOM)
		interpolation = rng_below(rng, 2) ? INTERPOLATION_BICUBIC : INTERPOLATION_BILINEAR;
	return augment_apply(image, op,
			     amount_of(it, op, magnitude / FULL_MAGNITUDE, sign, lazy_size(image)),
			     interpolation, it->fill);
}

static int run_timm(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct timm *it = op_arguments(op);
	int err = 0;

	for (int i = 0; err == 0 && i < (int)it->layers; i++)
		err = run_layer(it, image, rng);
	return err;
}

static int plan_timm(const struct op *op, struct image_shape *shape)
{
	return op_check_grey(op->ops->name, shape,
			     fill_is_grey(((const struct timm *)op_arguments(op))->fill));
}

const struct op_ops op_timm_rand_augment = {
	"timm_rand_augment",
	{
		PARAMETER(timm, config, word, "'rand-m9-mstd0.5-inc1'"),
		PARAMETER(timm, interpolation, filter, "random"),
		PARAMETER(timm, fill, fill, "128"),
		PARAMETER(timm, translate_pct, chance, "0.45"),
	},
	.is_random = true,
	.is_geometric = true,
	.not_a_crop = "shears and rotates",
	.bind = bind_timm,
	.plan = plan_timm,
	.run = run_timm,
};
