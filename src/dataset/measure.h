/* Gives a shard lengths that come from looking into each sample's encoded file. */
#pragma once

#include "codec/codec.h"
#include "codec/media/input.h"
#include "dataset/table.h"

struct measurer {
	/* -EBADMSG leaves the length 0: it will fail again when it is read, where on_error applies.
	 */
	int (*measure)(struct media_input *input, struct decoding **decoding, uint32_t *length);
	bool needs_all; /* of the bytes, in memory */

	/* Which of a shard's fields to look in. NULL takes the first that gives a length. */
	bool (*takes)(const struct scanner *scanner, const struct shard *shard, uint32_t field);
};

/* A shard that seems to have no such files is left without. */
int measure_samples(struct scanner *scanner, struct shard *shard, const struct measurer *measurer);
