#include "codec/jpeg/aliasing.h"

#include "libraries.h"

#ifdef HAVE_JPEGINT_H
#include <math.h>

#include <jpegint.h>

#if JPEG_LIB_VERSION >= 70
#define DCT_scaled_size DCT_h_scaled_size
#define min_DCT_scaled_size min_DCT_h_scaled_size
#endif

/* In the first channel, at about 100 ns each. */
#define BLOCKS_MEASURED 1024

/* Steps of this share of 2^32 fall evenly, whatever the width of a row. */
#define GOLDEN_STEP 0x9e3779b9

/* What a box of pixels leaves of the square of a wave that it turns into a slow one. */
#define BOX_GAIN 0.025F

/* Chroma of 4:2:0 comes out whole at a half, but not smoothed as it would be in full. */
#define UNSMOOTHED_GAIN 0.15F

/* A level of either chroma channel moves red, green and blue by this, on average. */
#define CHROMA_WEIGHT 0.7

struct channel {
	inverse_DCT_method_ptr transform;
	float weights[DCTSIZE2]; /* for the squares of the stored coefficients */
	uint32_t first_column, end_column;
	uint32_t phase, measured;
	double sum;
};

struct watch {
	struct jpeg_inverse_dct hooks; /* first, for them to find the rest */
	uint32_t share;		       /* of 2^32 */
	struct channel channels[MAX_COMPONENTS];
};

bool aliasing_can_be_measured(void)
{
	return true;
}

/* Harm along one axis outlasts the resize only if the wave is slow along the other. */
static float slowness(int frequency)
{
	return frequency == 0 ? 1 : frequency == 1 ? 0.5F : 0;
}

/* How much a wave's square counts along an axis on which a block becomes `size` samples. */
static float harm(int frequency, int size, bool is_stretched)
{
	float gain = (float)size / 2; /* a smaller box damps less */

	if (size == DCTSIZE)
		return frequency ? UNSMOOTHED_GAIN : 0;
	if (frequency >= 3 * size / 2)
		return gain;
	/* Chroma of 4:2:2 is shrunk twice as far as it need be, which blurs slower waves too. */
	return is_stretched && frequency >= size / 2 ? gain / 2 : 0;
}

static void measure(struct channel *channel, const JCOEF *block)
{
	float squares = 0;

	for (int i = 0; i < DCTSIZE2; i++)
		squares += channel->weights[i] * (float)(block[i] * block[i]);
	channel->sum += sqrtf(squares) / DCTSIZE;
	channel->measured++;
}

static void transform(j_decompress_ptr info, jpeg_component_info *component, JCOEFPTR block,
		      JSAMPARRAY rows, JDIMENSION column)
{
	struct watch *watch = (struct watch *)info->idct;
	struct channel *channel = &watch->channels[component->component_index];

	if (channel->phase <= watch->share && column >= channel->first_column &&
	    column < channel->end_column)
		measure(channel, block);
	channel->phase += GOLDEN_STEP;
	channel->transform(info, component, block, rows, column);
}

static void watch_channel(j_decompress_ptr info, const jpeg_component_info *component,
			  struct rect part, struct channel *channel)
{
	int size = component->DCT_scaled_size;
	uint32_t own = (uint32_t)(component->h_samp_factor * size);
	uint32_t output = (uint32_t)(info->max_h_samp_factor * info->min_DCT_scaled_size);
	bool is_stretched_down = component->v_samp_factor * size <
				 info->max_v_samp_factor * info->min_DCT_scaled_size;

	channel->first_column = (uint32_t)align_down(part.left * own / output, (uint64_t)size);
	channel->end_column = (uint32_t)divide_up((uint64_t)(part.left + part.width) * own, output);
	for (int i = 0; i < DCTSIZE2; i++) {
		float step = component->quant_table->quantval[i];
		float across = harm(i % DCTSIZE, size, own < output);
		float down = harm(i / DCTSIZE, size, is_stretched_down);

		channel->weights[i] = step * step *
				      (across * slowness(i / DCTSIZE) +
				       down * slowness(i % DCTSIZE) + across * down * BOX_GAIN);
	}
}

void aliasing_watch(j_decompress_ptr info, struct rect part)
{
	struct watch *watch = info->mem->alloc_small((j_common_ptr)info, JPOOL_IMAGE,
						     sizeof(*watch));
	double blocks = (double)part.width * part.height * info->scale_denom * info->scale_denom /
			DCTSIZE2;

	*watch = (struct watch){ *info->idct,
				 (uint32_t)(MIN(BLOCKS_MEASURED / blocks, 1) * UINT32_MAX) };
	for (int i = 0; i < info->num_components; i++) {
		watch->channels[i].transform = watch->hooks.inverse_DCT[i];
		watch->hooks.inverse_DCT[i] = transform;
		watch_channel(info, &info->comp_info[i], part, &watch->channels[i]);
	}
	info->idct = &watch->hooks;
}

double aliasing_strength(j_decompress_ptr info)
{
	const struct channel *channels = ((struct watch *)info->idct)->channels;
	double strength = 0;

	for (int i = 0; i < info->num_components; i++)
		strength += channels[i].sum / MAX(channels[i].measured, 1) *
			    (i && info->jpeg_color_space == JCS_YCbCr ? CHROMA_WEIGHT : 1);
	return strength;
}
#else
bool aliasing_can_be_measured(void)
{
	return false;
}

void aliasing_watch(j_decompress_ptr info, struct rect part)
{
}

double aliasing_strength(j_decompress_ptr info)
{
	return 0;
}
#endif
