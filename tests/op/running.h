/* Runs ops on made-up pictures. */
#pragma once

#include <math.h>
#include <stdio.h>

#include "base/half.h"
#include "codec/decode.h"
#include "op/chain.h"
#include "op/rng.h"
#include "support/test.h"

#include <jpeglib.h>

struct result {
	struct image_output shape;
	size_t count;
	uint8_t *data;
	float crop[CROP_NUMBERS];
};

static struct image_scratch *thread_scratch;

static inline const struct op_chain *parse(const char *ops)
{
	struct op_chain *chain;

	assert_ok(chain_parse(ops, &chain));
	return keep_until_test_ends(chain);
}

static inline int measure_image(const struct op_chain *chain, const struct image_input *input,
				uint64_t key, struct size *size)
{
	struct lazy_image source;

	return chain_open(chain, &thread_scratch, input, &source)
		       ?: chain_plan(chain, &source, key, size);
}

static inline int write_image(const struct op_chain *chain, const struct image_input *input,
			      uint64_t key, struct placement placement)
{
	struct lazy_image source = { 0 };
	int err = chain_open(chain, &thread_scratch, input, &source)
			  ?: chain_write(chain, &source, key, &placement);

	chain_close(&thread_scratch, &source);
	return err;
}

/* Buffers have no room to spare, so that a sanitizer sees any step beyond them. */
static inline struct result run(const char *ops, struct image_input input, uint64_t key)
{
	const struct op_chain *chain = parse(ops);
	struct result result;
	struct size *size = &result.shape.size;

	assert_ok(chain_output(chain, &input, &result.shape));
	assert_ok(measure_image(chain, &input, key, size));
	result.count = (size_t)size->width * size->height * result.shape.channels;
	result.data = keep_until_test_ends(calloc(result.count, rf_dtype_size(result.shape.dtype)));
	assert_ok(write_image(chain, &input, key,
			      (struct placement){ result.data, *size, result.crop }));
	return result;
}

static inline struct image_input as_input(struct result result)
{
	return (struct image_input){ result.data, result.count, result.shape.size,
				     result.shape.channels, !result.shape.hwc };
}

static inline struct image_input noise(uint32_t width, uint32_t height, uint32_t channels,
				       bool is_planar)
{
	size_t size = (size_t)width * height * channels;
	uint8_t *data = keep_until_test_ends(malloc(size));
	struct rng rng = { size };

	for (size_t i = 0; i < size; i++)
		data[i] = (uint8_t)rng_bits(&rng);
	return (struct image_input){ data, size, { width, height }, channels, is_planar };
}

static inline struct image_input jpeg_at(struct image_input raw, uint8_t orientation, int quality)
{
	uint8_t exif[] = "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0";
	struct jpeg_error_mgr errors;
	struct jpeg_compress_struct jpeg = { .err = jpeg_std_error(&errors) };
	unsigned char *data = NULL;
	unsigned long size = 0;

	exif[24] = orientation;
	jpeg_create_compress(&jpeg);
	jpeg_mem_dest(&jpeg, &data, &size);
	jpeg.image_width = raw.raw_size.width;
	jpeg.image_height = raw.raw_size.height;
	jpeg.input_components = (int)raw.raw_channels;
	jpeg.in_color_space = raw.raw_channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
	jpeg_set_defaults(&jpeg);
	jpeg_set_quality(&jpeg, quality, TRUE);
	jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1;
	jpeg_start_compress(&jpeg, TRUE);
	jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof(exif));
	for (size_t y = 0; y < jpeg.image_height; y++) {
		JSAMPROW row = (JSAMPROW)raw.data + y * jpeg.image_width * raw.raw_channels;

		jpeg_write_scanlines(&jpeg, &row, 1);
	}
	jpeg_finish_compress(&jpeg);
	jpeg_destroy_compress(&jpeg);
	return (struct image_input){ keep_until_test_ends(data), size };
}

static inline struct image_input jpeg_of(struct image_input raw, uint8_t orientation)
{
	return jpeg_at(raw, orientation, 100);
}

struct difference {
	int most;
	double mean;
};

static inline struct difference difference(struct result a, struct result b)
{
	struct difference found = { 0 };

	assert_memory_equal(&a.shape.size, &b.shape.size, sizeof(a.shape.size));
	assert_int_equal(a.count, b.count);
	for (size_t i = 0; i < a.count; i++) {
		found.most = MAX(found.most, abs(a.data[i] - b.data[i]));
		found.mean += abs(a.data[i] - b.data[i]) / (double)a.count;
	}
	return found;
}
