#include "dataset/aspect.h"

#include "base/cleanup.h"
#include "base/parallel.h"
#include "codec/decode.h"
#include "format/file_list.h"
#include "format/inference.h"
#include "io/listing.h"

/* This decides the order that a seed gives, so it may not change. */
#define MAX_RATIO 4

#define LIES_ON_ITS_SIDE (1U << 31)

#define RECORDS_TO_FIND_AN_IMAGE 64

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

/* A damaged image will fail again when it is read, where on_error applies. */
static int measure_image(struct decoding **decoding, const uint8_t *data, size_t size,
			 uint32_t *length)
{
	struct image_facts facts;
	int err = decode_begin(decoding, data, size, &facts);

	if (err == 0)
		*length = pack_size(&facts);
	return err == -EBADMSG ? 0 : err;
}

struct reader {
	struct sink sink;
	struct decoding *decoding;
	byte_vec buffer;
	uint32_t *length;
};

static void reader_free(struct reader *reader)
{
	sink_free(&reader->sink);
	decoding_free(reader->decoding);
	vec_free(&reader->buffer);
}

static int find_any(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	*field = 0;
	return 0;
}

static int put_if_image(struct sink *sink, uint32_t field, const struct value *value)
{
	struct reader *reader = (struct reader *)sink;

	return *reader->length || value->dtype != RF_UINT8
		       ? 0
		       : measure_image(&reader->decoding, value->data, value->size, reader->length);
}

static int measure_records(struct scanner *scanner, struct shard *shard)
{
	scoped(reader_free) struct reader reader = { { put_if_image, find_any } };
	bool has_images = false, has_bytes = false;

	vec_each (field, &shard->fields)
		has_bytes |= field->opaque;
	for (uint64_t i = 0;
	     has_bytes && i < shard->count && (has_images || i < RECORDS_TO_FIND_AN_IMAGE); i++) {
		int err;

		reader.length = &shard->lengths.at[i];
		err = record_parse_copy(scanner, shard, i, &reader.buffer, &reader.sink);
		if (err < 0 && err != -EBADMSG)
			return err;
		has_images |= *reader.length > 0;
	}
	if (!has_images)
		vec_free(&shard->lengths);
	return 0;
}

struct listing {
	struct scanner *scanner;
	struct shard *shard;
	const char *root;
	struct remote *remote;
	struct reader readers[MAX_PARALLEL_THREADS];
};

static int measure_file(void *context, size_t record, unsigned thread)
{
	struct listing *it = context;
	struct reader *reader = &it->readers[thread];
	const char *name = sample_file_name(it->shard, record);
	scoped(file_free) struct file file = { .copy_fd = -1 };
	within_remote(it->remote, scanner_keep_waiting, it->scanner);
	scoped_fd int fd = -1;
	int err = scanner_heartbeat(it->scanner);

	if (err < 0)
		return err;
	fd = file_open(&file, is_absolute(name) ? name : path_join(it->root, name).text);
	if (fd < 0 || file.size > RECORD_MAX)
		return remote_check(it->remote);
	return vec_reserve(&reader->buffer, file.size)
		       ?: file_read(&file, fd, reader->buffer.at, file.size, 0)
		       ?: measure_image(&reader->decoding, reader->buffer.at, file.size, &it->shard->lengths.at[record]);
}

static int measure_files(struct scanner *scanner, struct shard *shard)
{
	scoped_free char *root = NULL;
	struct listing listing = { scanner, shard, .remote = remote_scope()->remote };
	int err = file_list_root(scanner->file, shard->format, scanner->options, &root);

	listing.root = root;
	if (err == 0)
		err = parallel_run(&(struct parallel){ shard->count, scanner->threads, &listing,
						       measure_file });
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		reader_free(&listing.readers[i]);
	return err;
}

int aspect_measure(struct scanner *scanner, struct shard *shard)
{
	if (vec_resize(&shard->lengths, shard->count) < 0)
		return -ENOMEM;
	if (!shard->count)
		return 0;
	memset(shard->lengths.at, 0, shard->count * sizeof(uint32_t));
	return (shard_lists_files(shard) ? measure_files : measure_records)(scanner, shard);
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
