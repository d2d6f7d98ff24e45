/* Arrays of pixels, as pictures. */
#pragma once

#include "op/lazy/input.h"

/* Copies a part into `storage`, dropping any alpha. */
int raw_part(const struct image_input *input, struct rect part, byte_vec *storage,
	     struct picture *picture);

/* Gives a grey picture three channels, in `storage`. */
int make_colored(struct picture *picture, byte_vec *storage);
