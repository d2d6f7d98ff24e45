#include "format/columnar/decompress.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <lz4.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "format/columnar/leaf.h"

#define ANY_HEADER_WINDOW_BITS (32 + MAX_WBITS)
#define HADOOP_HEADER 8

static bool from_snappy(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	size_t made = wanted;

	return snappy_uncompress((const char *)from, size, (char *)to, &made) == SNAPPY_OK &&
	       made == wanted;
}

/* A page may be several members. */
static bool from_gzip(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	z_stream stream = { from, (unsigned)size, .next_out = to, .avail_out = (unsigned)wanted };
	int result;

	if (inflateInit2(&stream, ANY_HEADER_WINDOW_BITS) != Z_OK)
		return false;
	while ((result = inflate(&stream, Z_FINISH)) == Z_STREAM_END && stream.avail_in)
		inflateReset(&stream);
	inflateEnd(&stream);
	return result == Z_STREAM_END && !stream.avail_out;
}

static bool from_brotli(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	size_t made = wanted;

	return BrotliDecoderDecompress(size, from, &made, to) == BROTLI_DECODER_RESULT_SUCCESS &&
	       made == wanted;
}

static bool from_zstd(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	return ZSTD_decompress(to, wanted, from, size) == wanted;
}

static bool from_lz4_block(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	return LZ4_decompress_safe((const char *)from, (char *)to, (int)size, (int)wanted) ==
	       (int)wanted;
}

/* Hadoop puts two sizes before each block. Other writers gave a bare block the same code. */
static bool from_lz4_hadoop(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	size_t at = 0, made = 0;

	while (range_fits(at, HADOOP_HEADER, size)) {
		uint32_t content = be32toh(load_u32(from + at));
		uint32_t stored = be32toh(load_u32(from + at + 4));

		if (!range_fits(at + HADOOP_HEADER, stored, size) || content > wanted - made ||
		    !from_lz4_block(from + at + HADOOP_HEADER, stored, to + made, content))
			break;
		at += HADOOP_HEADER + stored;
		made += content;
	}
	return (at == size && made == wanted) || from_lz4_block(from, size, to, wanted);
}

static bool from_lz4_frame(const uint8_t *from, size_t size, uint8_t *to, size_t wanted)
{
	size_t made = wanted, left;
	LZ4F_dctx *context;

	if (LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)))
		return false;
	left = LZ4F_decompress(context, to, &made, from, &size, NULL);
	LZ4F_freeDecompressionContext(context);
	return !left && made == wanted;
}

static const struct {
	const char *name;
	bool (*run)(const uint8_t *from, size_t size, uint8_t *to, size_t wanted);
} decompressors[] = {
	[COMPRESSION_SNAPPY] = { "Snappy", from_snappy },
	[COMPRESSION_GZIP] = { "gzip", from_gzip },
	[COMPRESSION_BROTLI] = { "Brotli", from_brotli },
	[COMPRESSION_ZSTD] = { "zstd", from_zstd },
	[COMPRESSION_LZ4_BLOCK] = { "LZ4", from_lz4_block },
	[COMPRESSION_LZ4_HADOOP] = { "LZ4", from_lz4_hadoop },
	[COMPRESSION_LZ4_FRAME] = { "LZ4", from_lz4_frame },
};

int decompress(enum compression compression, const uint8_t *from, size_t size, uint64_t claimed,
	       byte_vec *to)
{
	if (claimed > most_decoded(size))
		return fail(EFBIG, "its %zu bytes claim to unpack to %s, past the limit of %d to 1",
			    size, size_phrase(claimed).text, MAX_GROWTH);
	if (vec_reserve(to, claimed + 1) < 0)
		return -ENOMEM;
	to->count = claimed;
	if (claimed && !decompressors[compression].run(from, size, to->at, claimed))
		return fail(EBADMSG, "its %s data is damaged", decompressors[compression].name);
	return 0;
}
