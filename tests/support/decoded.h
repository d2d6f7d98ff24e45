/* What the tests of the image decoders share. They use one decoding, as a thread does. */
#pragma once

#include "codec/decode.h"
#include "op/rng.h"
#include "support/test.h"

/* Lasts until the test ends. */
struct encoded {
	uint8_t *data;
	size_t size;
};

/* Red, green and blue, with no gaps. */
struct rgb {
	uint8_t *data;
	struct size size;
};

/* Every part is decoded with these, whichever image they were last for. */
extern struct test_hints {
	uint8_t data[2000];
	size_t room, stores;
} test_hints;

/* Smooth in places and noisy in others. */
struct rgb make_scene(struct size size, uint64_t seed);
struct encoded copy_encoded(const void *data, size_t size);
struct encoded replace_bytes(struct encoded image, size_t at, size_t removed, const void *added,
			     size_t size);

int read_facts(struct encoded image, struct image_facts *facts);
int try_part(struct encoded image, uint32_t shrink, struct rect part, struct picture *picture);
int try_whole(struct encoded image);

/* Checks the whole image and random parts of it. */
void check_decodes_to(struct encoded image, uint32_t shrink, struct rgb expected);

/* Every cut that takes more than `spare` bytes off is refused, whichever corner is asked for. */
void check_cuts_are_refused(struct encoded image, size_t spare);
