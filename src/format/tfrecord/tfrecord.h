/* TFRecord's framing: a length, its checksum, the payload, and the payload's checksum. */
#pragma once

#include "base/crc32c.h"
#include "format/format.h"
#include "format/sidecar.h"

#define TFRECORD_HEADER 12
#define TFRECORD_TRAILER 4
#define TFRECORD_FRAMING (TFRECORD_HEADER + TFRECORD_TRAILER)

static inline uint32_t tfrecord_mask(uint32_t crc)
{
	return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static inline bool tfrecord_header_is_sound(const uint8_t *header)
{
	return tfrecord_mask(crc32c(0, header, 8)) == load_u32(header + 8);
}

/* Fills in the shard's count and offsets, from an index beside the file or else by walking it. */
int tfrecord_index(struct scanner *scanner, struct shard *shard);

sidecar_loader tfrecord_load_sidecar;
