/* Images' sizes, which the index keeps as lengths, and the buckets of one area that they fall in.
 */
#pragma once

#include "base/options.h"
#include "dataset/table.h"
#include "simd/picture.h"

/* Stands for length_field. Such a length is 0, or has from the top a bit for an orientation that
 * swaps the sides, 15 for the stored width, and 16 for the height. */
#define IMAGE_SIZES "__image_size__"

#define MAX_ASPECT_BUCKETS 63

/* From the tallest to the widest. */
struct aspect_buckets {
	struct size at[MAX_ASPECT_BUCKETS];
	size_t count;
};

/* None, without the option. */
int aspect_buckets_make(struct aspect_buckets *buckets, const struct rf_options *options);

/* Reads every image. A shard that seems to have none is left without. */
int aspect_measure(struct scanner *scanner, struct shard *shard);

/* Gives each sample's bucket. */
int aspect_gather(const table_vec *tables, const struct rf_options *options, length_vec *lengths);
