#include "support/decoded.h"

#define PARTS 12

static struct decoding *decoding;

struct test_hints test_hints = { .room = sizeof(test_hints.data) };

static uint8_t *load_hints(struct hints *hints, size_t *room)
{
	*room = test_hints.room;
	return test_hints.data;
}

static void store_hints(struct hints *hints, size_t size)
{
	require(size <= test_hints.room);
	test_hints.stores++;
}

__attribute__((destructor)) static void free_decoding(void)
{
	decoding_free(decoding);
}

struct rgb make_scene(struct size size, uint64_t seed)
{
	struct rgb scene = { keep_until_test_ends(malloc(3UL * size.width * size.height)), size };
	struct rng rng = { seed };
	uint8_t *to = scene.data;

	for (uint32_t y = 0; y < size.height; y++)
		for (uint32_t x = 0; x < size.width; x++)
			for (uint32_t i = 0; i < 3; i++)
				*to++ = (uint8_t)(x * (i + 1) + y * (3 - i) +
						  rng_below(&rng, 1U << (x / 11 + y / 7) % 9));
	return scene;
}

struct encoded copy_encoded(const void *data, size_t size)
{
	return (struct encoded){ memcpy(keep_until_test_ends(malloc(MAX(size, 1))), data, size),
				 size };
}

struct encoded replace_bytes(struct encoded image, size_t at, size_t removed, const void *added,
			     size_t size)
{
	size_t total = image.size - removed + size;
	uint8_t *data = keep_until_test_ends(malloc(total));

	memcpy(mempcpy(mempcpy(data, image.data, at), added, size), image.data + at + removed,
	       image.size - at - removed);
	return (struct encoded){ data, total };
}

int read_facts(struct encoded image, struct image_facts *facts)
{
	return decode_begin(&decoding, image.data, image.size, facts);
}

int try_part(struct encoded image, uint32_t shrink, struct rect part, struct picture *picture)
{
	static struct hints hints = { load_hints, store_hints };
	struct image_facts facts;
	int err = read_facts(image, &facts);

	if (err < 0)
		return err;
	decoding->hints = &hints;
	return decode_part(decoding, shrink, part, picture);
}

int try_whole(struct encoded image)
{
	struct image_facts facts;
	struct picture picture;
	int err = read_facts(image, &facts);

	if (err < 0)
		return err;
	return decode_part(decoding, 1, (struct rect){ 0, 0, facts.size.width, facts.size.height },
			   &picture);
}

static void check_part(struct encoded image, uint32_t shrink, struct rect part, struct rgb expected)
{
	struct picture picture;

	assert_ok(try_part(image, shrink, part, &picture));
	require(picture.width == part.width && picture.height == part.height);
	for (size_t y = 0; y < part.height; y++) {
		const uint8_t *want = expected.data +
				      ((part.top + y) * expected.size.width + part.left) * 3;
		const uint8_t *got = picture.data + y * picture.stride;

		for (size_t x = 0; x < part.width; x++, got += picture.pixel_size)
			for (size_t i = 0; i < 3; i++)
				if (got[i % picture.pixel_size] != *want++)
					fail_test("%zu, %zu of %u by %u at %u, %u differs at 1/%u",
						  x, y, part.width, part.height, part.left,
						  part.top, shrink);
	}
}

void check_decodes_to(struct encoded image, uint32_t shrink, struct rgb expected)
{
	struct rect part = { 0, 0, expected.size.width, expected.size.height };
	struct rng rng = { image.size + shrink };
	struct image_facts facts;

	assert_ok(read_facts(image, &facts));
	require(shrink <= facts.most_shrink);
	assert_int_equal(divide_up(facts.size.width, shrink), expected.size.width);
	assert_int_equal(divide_up(facts.size.height, shrink), expected.size.height);
	for (int i = 0; i <= PARTS; i++) {
		check_part(image, shrink, part, expected);
		part.left = rng_below(&rng, expected.size.width);
		part.top = rng_below(&rng, expected.size.height);
		part.width = 1 + rng_below(&rng, expected.size.width - part.left);
		part.height = 1 + rng_below(&rng, expected.size.height - part.top);
	}
}

void check_cuts_are_refused(struct encoded image, size_t spare)
{
	struct image_facts facts;
	struct picture picture;

	assert_ok(read_facts(image, &facts));
	for (size_t size = 0; size + spare < image.size; size++) {
		struct encoded cut = copy_encoded(image.data, size);
		struct rect last = { facts.size.width - 1, facts.size.height - 1, 1, 1 };

		if (try_part(cut, 1, (struct rect){ 0, 0, 1, 1 }, &picture) != -EBADMSG ||
		    try_part(cut, 1, last, &picture) != -EBADMSG)
			fail_test("%zu of %zu bytes were not refused", size, image.size);
	}
}
