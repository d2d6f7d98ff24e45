/* One page of Parquet, or one buffer of Arrow. */
#pragma once

#include "base/vec.h"

enum compression {
	COMPRESSION_NONE,
	COMPRESSION_SNAPPY,
	COMPRESSION_GZIP,
	COMPRESSION_BROTLI,
	COMPRESSION_ZSTD,
	COMPRESSION_LZ4_BLOCK,
	COMPRESSION_LZ4_HADOOP,
	COMPRESSION_LZ4_FRAME,
};

/* Makes `to` the content, which must have the size that is `claimed`. Not for COMPRESSION_NONE. */
int decompress(enum compression compression, const uint8_t *from, size_t size, uint64_t claimed,
	       byte_vec *to);
