#include "dataset/aspect.h"

#include "codec/decode.h"
#include "dataset/measure.h"

/* This decides the order that a seed gives, so it may not change. */
#define MAX_RATIO 4

#define LIES_ON_ITS_SIDE (1U << 31)

int aspect_buckets_make(struct aspect_buckets *buckets, const struct rf_options *options)
{
	int64_t side = named_options(options)->aspect_buckets,
		step = named_options(options)->aspect_step;
	size_t wide = 0, middle = MAX_ASPECT_BUCKETS / 2;

	buckets->count = 0;
	if (side == RF_NONE)
		return 0;
	if (side % step)
		return fail(EINVAL,
			    "aspect_buckets must be a multiple of aspect_step, which is %ld", step);
	for (int64_t low = side; low > 0; low -= step, wide++) {
		int64_t high = side * side / low / step * step;

		if (high > MAX_RATIO * low)
			break;
		if (wide > middle)
			return fail(EINVAL, "that makes over %d buckets; raise aspect_step",
				    MAX_ASPECT_BUCKETS);
		buckets->at[middle + wide] = (struct size){ (uint32_t)high, (uint32_t)low };
		buckets->at[middle - wide] = (struct size){ (uint32_t)low, (uint32_t)high };
	}
	buckets->count = 2 * wide - 1;
	memmove(buckets->at, buckets->at + middle + 1 - wide, buckets->count * sizeof(struct size));
	return 0;
}

static uint32_t pack_size(const struct image_facts *facts)
{
	struct size size = facts->size;
	uint32_t divisor = (uint32_t)divide_up(MAX(MAX(size.width, size.height), 1), INT16_MAX);

	return (facts->orientation > 4 ? LIES_ON_ITS_SIDE : 0) | size.width / divisor << 16 |
	       size.height / divisor;
}

static int measure_image(struct media_input *input, struct decoding **decoding, uint32_t *length)
{
	struct image_facts facts;
	int err = decode_begin(decoding, input->data, input->size, &facts);

	if (err == 0)
		*length = pack_size(&facts);
	return err;
}

int aspect_measure(struct scanner *scanner, struct shard *shard)
{
	return measure_samples(scanner, shard, &(struct measurer){ measure_image, true });
}

/* The nearest by ratio. An image of unknown size counts as square. */
static uint32_t bucket_of(const struct aspect_buckets *buckets, uint32_t length, bool turns)
{
	uint32_t sides[] = { MAX(length >> 16 & INT16_MAX, 1), MAX(length & INT16_MAX, 1) };
	bool swaps = turns && length & LIES_ON_ITS_SIDE;
	unsigned __int128 width = sides[swaps], height = sides[!swaps];
	uint32_t bucket = 0;

	for (const struct size *it = buckets->at; bucket + 1 < buckets->count; it++, bucket++)
		if (width * width * it[0].height * it[1].height <=
		    height * height * it[0].width * it[1].width)
			break;
	return bucket;
}

int aspect_gather(const table_vec *tables, const struct rf_options *options, length_vec *lengths)
{
	const struct table *table = NULL;
	bool turns = !options->image || !strstr(options->image, "ignore_orientation");
	struct aspect_buckets buckets;
	int err = aspect_buckets_make(&buckets, options);

	if (err < 0 || !buckets.count)
		return err;
	vec_each (candidate, tables)
		vec_each (shard, &candidate->shards)
			table = !table && shard->lengths.count ? candidate : table;
	if (!table)
		return fail(EINVAL,
			    "aspect_buckets needs encoded images, but these samples have none");
	err = vec_resize(lengths, table->samples);
	vec_each (shard, &table->shards)
		for (uint64_t i = 0; err == 0 && i < shard->count; i++)
			lengths->at[shard->first + i] = bucket_of(
				&buckets, shard->lengths.count ? shard->lengths.at[i] : 0, turns);
	return err;
}
