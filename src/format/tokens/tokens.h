/* What the token formats share. */
#pragma once

#include "format/format.h"

int tokens_add_field(struct shard *shard, enum rf_dtype dtype, bool ragged);

/* A record is nothing but its tokens. */
int tokens_parse(const struct shard *shard, struct record record, struct sink *sink);
