/* What each image format provides. */
#pragma once

#include "codec/decode.h"

struct decoding {
	const struct decoder *decoder;
	const uint8_t *data;
	size_t size;
	byte_vec pixels;
	struct jpeg_reader *jpeg;
	double aliasing;

	/* If begin() sets this, part() is asked for the whole, and gives a uint16_t for each pixel.
	 */
	bool is_deep_grey;
	struct size sides;
	uint32_t grey_bits;
};

struct decoder {
	const char *name;

	/* Both are NULL for a format that is only recognised. Few formats heed `shrink`. */
	int (*begin)(struct decoding *decoding, struct image_facts *facts);
	int (*part)(struct decoding *decoding, uint32_t shrink, struct rect part,
		    struct picture *picture);
};

#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1

extern const struct decoder jpeg_decoder, png_decoder, webp_decoder, bmp_decoder, pbm_decoder,
	pgm_decoder, ppm_decoder, tiff_decoder, gif_decoder, avif_decoder;

void jpeg_reader_free(struct jpeg_reader *reader);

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
