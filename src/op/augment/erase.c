#include "base/half.h"
#include "op/geometry/geometry.h"

struct erasing {
	double p;
	struct range scale, ratio;
	struct color value;
	bool follows_normalize;
};

/* One channel of a rectangle. Steps are in bytes. */
struct patch {
	uint8_t *data;
	size_t pixel_step, row_step;
	uint32_t width, height;
	enum rf_dtype dtype;
	float scale, bias;
};

/* Box and Muller's method makes two normal numbers at a time. */
struct noise {
	struct rng *rng;
	float kept;
	bool has_kept;
};

static float noise_normal(struct noise *noise)
{
	noise->has_kept = !noise->has_kept;
	if (!noise->has_kept)
		return noise->kept;
	uint64_t bits = rng_bits(noise->rng);
	float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
	float angle = (float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24);

	noise->kept = radius * sinf(angle);
	return radius * cosf(angle);
}

static uint32_t encode(const struct patch *patch, const struct erasing *it, float value)
{
	if (patch->dtype == RF_UINT8)
		return (uint32_t)value;
	if (!it->follows_normalize)
		value = value * patch->scale + patch->bias;
	if (patch->dtype == RF_FLOAT32)
		return load_u32(&value);
	return patch->dtype == RF_FLOAT16 ? half_from_double(value) : bfloat_from_float(value);
}

static void paint(const struct patch *patch, const struct erasing *it, float value, struct rng *rng)
{
	struct noise noise = { rng };
	size_t size = rf_dtype_size(patch->dtype);
	uint32_t bits = encode(patch, it, value);

	for (uint32_t y = 0; y < patch->height; y++) {
		uint8_t *to = patch->data + y * patch->row_step;

		for (uint32_t x = 0; x < patch->width; x++, to += patch->pixel_step) {
			if (it->value.is_random)
				bits = encode(patch, it,
					      it->follows_normalize ? noise_normal(&noise)
								    : (float)rng_below(rng, 256));
			if (size == 4)
				memcpy(to, &bits, 4);
			else if (size == 2)
				memcpy(to, &bits, 2);
			else
				*to = (uint8_t)bits;
		}
	}
}

/* It may be empty. */
static struct rect choose_erasure(const struct erasing *it, struct size size, struct rng *rng)
{
	for (int i = 0; i < ATTEMPTS; i++) {
		double width, height;

		draw_sides(it->scale, it->ratio, size, rng, &height, &width);
		if (width < size.width && height < size.height)
			return place_anywhere(width, height, size, rng);
	}
	return (struct rect){ 0 };
}

static int erase_in_picture(const struct op *op, struct lazy_image *image, struct rng *rng)
{
	const struct erasing *it = op_arguments(op);
	bool has_color = it->value.is_random || !color_is_grey(&it->value);
	struct picture part;
	int err;

	if (!rng_chance(rng, it->p))
		return 0;
	err = lazy_evaluate(image, image->channels == 3 && has_color);
	if (err < 0)
		return err;
	part = picture_part(&image->picture, choose_erasure(it, lazy_size(image), rng));
	for (uint32_t channel = 0; channel < MIN(part.pixel_size, 3); channel++) {
		struct patch patch = { part.data + channel, part.pixel_size, part.stride,
				       part.width,	    part.height,     RF_UINT8 };

		paint(&patch, it, it->value.of[channel], rng);
	}
	return 0;
}

static void erase_in_tensor(const struct op *op, const struct tensor *tensor, struct size size,
			    struct rng *rng)
{
	const struct erasing *it = op_arguments(op);
	struct rect rect = rng_chance(rng, it->p) ? choose_erasure(it, size, rng)
						  : (struct rect){ 0 };
	size_t element = rf_dtype_size(tensor->dtype);
	size_t pixel_step = tensor->hwc ? element * tensor->channels : element;
	size_t row_step = pixel_step * tensor->room.width;
	size_t channel_step = tensor->hwc ? element : row_step * tensor->room.height;
	uint8_t *corner = (uint8_t *)tensor->data + rect.top * row_step + rect.left * pixel_step;

	for (uint32_t channel = 0; channel < tensor->channels; channel++) {
		struct patch patch = { .data = corner + channel * channel_step,
				       .pixel_step = pixel_step,
				       .row_step = row_step,
				       .width = rect.width,
				       .height = rect.height,
				       .dtype = tensor->dtype,
				       .scale = tensor->scale[channel],
				       .bias = tensor->bias[channel] };

		paint(&patch, it, it->value.of[channel], rng);
	}
}

static int bind_erasing(struct op *op, struct chain_settings *settings)
{
	struct erasing *it = op_arguments(op);

	it->follows_normalize = settings->flags & SETTING_NORMALIZE;
	for (const float *value = it->value.of; value < it->value.of + 3; value++)
		if (!it->follows_normalize &&
		    (*value < 0 || *value > 255 || *value != floorf(*value)))
			return fail(EINVAL, "value must be whole and from 0 to 255, unless the op "
					    "comes after normalize");
	return 0;
}

static int plan_erasing(const struct op *op, struct image_shape *shape)
{
	const struct erasing *it = op_arguments(op);

	return op_check_grey(op->ops->name, shape, color_is_grey(&it->value));
}

const struct op_ops op_random_erasing = {
	"random_erasing",
	{
		PARAMETER(erasing, p, chance, "0.5"),
		PARAMETER(erasing, scale, share, "[0.02, 0.33]"),
		PARAMETER(erasing, ratio, ratio, "[0.3, 3.3]"),
		PARAMETER(erasing, value, erasing, "0"),
	},
	.is_random = true,
	.bind = bind_erasing,
	.plan = plan_erasing,
	.run = erase_in_picture,
	.run_on_output = erase_in_tensor,
};
