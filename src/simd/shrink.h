/*
 * When a JPEG may be decoded at a fraction of its size. The aim is a mean within one level of what
 * resizing the whole image gives. The limits come from photographs, noise, text and stripes.
 */
#pragma once

#include "simd/resample.h"

/*
 * A shrunk decode averages boxes of pixels, which is a poor filter, so the resize that follows
 * must still do most of the work. At 2, many photographs are over a level off. Just under 3
 * lets the usual 12 megapixels be decoded at a quarter for resize(256).
 */
#define MIN_RATIO_AFTER_SHRINK 2.9

/* Whether a picture that was decoded shrunk can stand for the whole, once reduced by `ratio`. */
bool shrunk_is_faithful(const struct picture *shrunk, double aliasing, double ratio,
			enum interpolation interpolation);
