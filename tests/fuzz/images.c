/* The part is an image, whose own checksum chooses what of it to decode. */
#include <zlib.h>

#include "base/cleanup.h"
#include "codec/decode.h"
#include "fuzz/fuzz.h"
#include "op/rng.h"

/* A few bytes may rightly make far more, which takes too long. */
#define MAX_DECODED (1 << 18)

static void free_decoding(struct decoding **decoding)
{
	decoding_free(*decoding);
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	int err = decode_part(decoding, shrink, part, picture);

	check(err == 0 || err == -EBADMSG);
	if (err < 0)
		return err;
	check(picture->width == part.width && picture->height == part.height);
	check(picture->pixel_size == 1 || picture->pixel_size == 4);
	touch(picture->data, (part.height - 1) * picture->stride +
				     (size_t)part.width * picture->pixel_size + PICTURE_SLACK);
	return 0;
}

static uint8_t hint_bytes[300];

static uint8_t *load_hints(struct hints *hints, size_t *room)
{
	*room = sizeof(hint_bytes);
	return hint_bytes;
}

static void store_hints(struct hints *hints, size_t size)
{
	check(size <= sizeof(hint_bytes));
}

/* A second time, it has the hints of the first. */
static int decode_with_hints(struct decoding **decoding, const struct fuzz_part *image,
			     uint32_t shrink, struct rect part, struct picture *picture)
{
	static struct hints hints = { load_hints, store_hints };

	check(decode_begin(decoding, image->data, image->size, &(struct image_facts){ 0 }) == 0);
	decode_set_grey_bits(*decoding, 16);
	(*decoding)->hints = &hints;
	return decode(*decoding, shrink, part, picture);
}

static void check_same(const struct picture *a, const struct picture *b)
{
	check(a->pixel_size == b->pixel_size);
	for (size_t y = 0; y < a->height; y++)
		for (size_t x = 0; x < (size_t)a->width * a->pixel_size; x++)
			check((a->pixel_size == 4 && x % 4 == 3) ||
			      a->data[y * a->stride + x] == b->data[y * b->stride + x]);
}

void fuzz_images(const struct fuzz_target *target, struct fuzz_part *parts)
{
	scoped(free_decoding) struct decoding *first = NULL;
	scoped(free_decoding) struct decoding *second = NULL;
	struct rng rng = { crc32_z(0, parts->data, parts->size) };
	struct rect all = { 0 }, part;
	struct picture whole, picture;
	struct image_facts facts;
	uint32_t shrink = 1U << rng_below(&rng, 4);
	int err = decode_begin(&first, parts->data, parts->size, &facts);

	check(err == 0 || err == -EBADMSG);
	if (err < 0 || (uint64_t)facts.size.width * facts.size.height > MAX_DECODED)
		return;
	check(facts.orientation >= 1 && facts.orientation <= 8);
	shrink = MIN(shrink, facts.most_shrink);
	all.width = (uint32_t)divide_up(facts.size.width, shrink);
	all.height = (uint32_t)divide_up(facts.size.height, shrink);
	part.left = rng_below(&rng, all.width);
	part.top = rng_below(&rng, all.height);
	part.width = 1 + rng_below(&rng, all.width - part.left);
	part.height = 1 + rng_below(&rng, all.height - part.top);

	decode_set_grey_bits(first, 16);
	memset(hint_bytes, 0, sizeof(hint_bytes));
	err = decode_with_hints(&second, parts, shrink, part, &picture);
	check(decode_with_hints(&second, parts, shrink, part, &picture) == err);
	if (decode(first, shrink, all, &whole) < 0)
		return;
	check(err == 0);
	whole = picture_part(&whole, part);
	check_same(&whole, &picture);
}
