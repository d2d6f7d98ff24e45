/* Antialiased resampling, flipping, normalising and layout, in one pass over the result. */
#pragma once

#include "simd/resampling.h"

/* One thread's buffers, kept from image to image. Starts as NULL. */
struct resampler;

void resampler_free(struct resampler *resampler);

/* An axis that changes nothing costs nothing, so this also serves to convert a picture as it is. */
int resample(struct resampler **resampler, const struct picture *picture,
	     const struct resampling *resampling, const struct tensor *tensor);
