/* Memory that is taken piece by piece and given back all at once. A zeroed one is empty. */
#pragma once

#include "base/vec.h"

struct arena {
	VEC(uint8_t *) blocks;
	uint64_t size, used; /* of the last */
	uint64_t taken;	     /* from all */
	uint64_t next_size;
};

/* `alignment` is at most a page. NULL, with the error set, if there is no memory. */
uint8_t *arena_take(struct arena *arena, uint64_t size, uint64_t alignment);

/* A use like the last will then fit one block, so a steady state allocates nothing. */
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
