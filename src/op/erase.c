#include "op/erase.h"

#include <math.h>

#include "base/half.h"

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

static uint32_t encode(const struct patch *patch, const struct op *op, float value)
{
	if (patch->dtype == RF_UINT8)
		return (uint32_t)value;
	if (!op->follows_normalize)
		value = value * patch->scale + patch->bias;
	if (patch->dtype == RF_FLOAT32)
		return load_u32(&value);
	return patch->dtype == RF_FLOAT16 ? half_from_double(value) : bfloat_from_float(value);
}

static void paint(const struct patch *patch, const struct op *op, float value, struct rng *rng)
{
	struct noise noise = { rng };
	size_t size = rf_dtype_size(patch->dtype);
	uint32_t bits = encode(patch, op, value);

	for (uint32_t y = 0; y < patch->height; y++) {
		uint8_t *to = patch->data + y * patch->row_step;

		for (uint32_t x = 0; x < patch->width; x++, to += patch->pixel_step) {
			if (op->value.is_random)
				bits = encode(patch, op,
					      op->follows_normalize ? noise_normal(&noise)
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

void erase_in_picture(const struct picture *picture, struct rect rect, const struct op *op,
		      struct rng *rng)
{
	struct picture part = picture_part(picture, rect);

	for (uint32_t channel = 0; channel < MIN(part.pixel_size, 3); channel++) {
		struct patch patch = { part.data + channel, part.pixel_size, part.stride,
				       part.width,	    part.height,     RF_UINT8 };

		paint(&patch, op, op->value.of[channel], rng);
	}
}

void erase_in_tensor(const struct tensor *tensor, struct size size, struct rect rect,
		     const struct op *op, struct rng *rng)
{
	size_t element = rf_dtype_size(tensor->dtype);
	size_t pixel_step = tensor->hwc ? element * tensor->channels : element;
	size_t row_step = pixel_step * size.width;
	size_t channel_step = tensor->hwc ? element : row_step * size.height;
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

		paint(&patch, op, op->value.of[channel], rng);
	}
}
