/* What each image format provides. Each has an entry in decode.c's table. */
#pragma once

#include "simd/picture.h"

#define MAX_CODECS 16

struct image_facts {
	struct size size;
	uint32_t most_shrink; /* 1, or more for a format that can be decoded smaller */
	uint32_t orientation; /* EXIF's, from 1 to 8 */
};

/*
 * What a codec noted of an image when it last decoded it, in order to be quicker. It may be zeroes,
 * damaged or of another image, and the result never depends on it.
 */
struct hints {
	/* Gives them and their room, or NULL. store() then keeps that many of the same bytes. */
	uint8_t *(*load)(struct hints *hints, size_t *room);
	void (*store)(struct hints *hints, size_t size);
};

/* One thread's decoders and buffers, kept from image to image. */
struct decoding {
	const struct codec_ops *codec;
	const uint8_t *data;
	size_t size;
	byte_vec pixels;
	void **state; /* the codec's own among `states`, which starts as NULL */
	void *states[MAX_CODECS];
	double aliasing;

	/* The caller may set these after decode_begin(). */
	struct hints *hints;
	bool may_defer; /* see struct picture */
	bool keeps_ids; /* an index is a grey, and no grey is scaled; 16 bits take two bytes */

	/* If header() sets this, decode() is asked for the whole, as a uint16_t for each pixel. */
	bool is_deep_grey;
	struct size sides;
	uint32_t grey_bits;
};

/* See decode.h for what header() and decode() promise. Few formats heed `shrink`. */
struct codec_ops {
	const char *name;
	bool (*probe)(const uint8_t *data, size_t size);
	int (*header)(struct decoding *decoding, struct image_facts *facts);
	int (*decode)(struct decoding *decoding, uint32_t shrink, struct rect part,
		      struct picture *picture);
	void (*free_state)(void *state); /* NULL if it keeps none */
};

#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1

/* A '?' stands for any byte. */
static inline bool has_signature(const uint8_t *data, size_t size, const char *signature,
				 size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (i == size || (signature[i] != '?' && (uint8_t)signature[i] != data[i]))
			return false;
	return true;
}

#define fail_truncated() fail(EBADMSG, "it is truncated")

/* Refuses an empty image, and one with more than MAX_PIXELS. */
int check_pixel_count(struct size size);

/* Refuses an image whose pixels need at least `needed` bytes when it has fewer. */
int check_fillable(struct size size, uint64_t needed, uint64_t available);

/* Empty where an image has none. */
struct metadata {
	const uint8_t *data;
	size_t size;
};

/* From 1 to 8, or 0 if it has no such tag. */
uint32_t exif_orientation(const uint8_t *data, size_t size);

/* From 1 to 8. As in Pillow, XMP counts only where EXIF has no such tag. Damage means upright. */
uint32_t metadata_orientation(struct metadata exif, struct metadata xmp);

static inline int make_part(struct decoding *decoding, struct rect part, uint32_t pixel_size,
			    struct picture *picture)
{
	return picture_make(picture, &decoding->pixels, (struct size){ part.width, part.height },
			    pixel_size);
}

static inline uint32_t load_le16(const uint8_t *from)
{
	return from[0] | (uint32_t)from[1] << 8;
}

static inline uint32_t load_be16(const uint8_t *from)
{
	return from[1] | (uint32_t)from[0] << 8;
}

static inline uint32_t load_be32(const uint8_t *from)
{
	return be32toh(load_u32(from));
}
