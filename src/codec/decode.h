/*
 * Encoded images, recognised by content, to the pixels that Pillow's convert("RGB") would give,
 * except that 16-bit grey is scaled where Pillow clips it.
 */
#pragma once

#include "codec/codec.h"

/* A decoding starts as NULL. */
void decoding_free(struct decoding *decoding);

/*
 * Reads the header. The bytes must last until decode_part() returns. -EBADMSG for any bad image,
 * and -ELIBACC for one whose library is missing. A NULL codec is chosen by the content.
 */
int decode_begin_as(struct decoding **decoding, const struct codec_ops *codec, const uint8_t *data,
		    size_t size, struct image_facts *facts);

static inline int decode_begin(struct decoding **decoding, const uint8_t *data, size_t size,
			       struct image_facts *facts)
{
	return decode_begin_as(decoding, NULL, data, size, facts);
}

/* How many bits of 16-bit grey are in use from now on, from 8 to 16. It starts as 0, for unknown.
 */
void decode_set_grey_bits(struct decoding *decoding, uint32_t bits);

/*
 * Follows decode_begin(), at most once. The image is shrunk by `shrink`, a power of two, with its
 * sides rounded up, and `part` lies within that. The picture is exactly the part. It may be written
 * to, and lasts until the next decode_begin(). -EINVAL for 16-bit grey that needs its bits set.
 */
int decode_part(struct decoding *decoding, uint32_t shrink, struct rect part,
		struct picture *picture);

/* After a shrunk decode_part(): how strong, in levels, the detail was that may have aliased. */
double decode_aliasing(const struct decoding *decoding);
