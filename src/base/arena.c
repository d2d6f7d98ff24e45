#include "base/arena.h"

#include <unistd.h>

#include "base/text.h"

#define MIN_BLOCK (16 * KIB)

/* Beyond this, a block that was needed once isn't kept for uses that need a fraction of it. */
#define MAX_SPARE (16 * MIB)

static int add_block(struct arena *arena, uint64_t wanted)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t size = MAX(MAX(wanted, arena->next_size), MAX(arena->taken / 2, MIN_BLOCK));
	uint8_t *block = NULL;

	if (vec_reserve(&arena->blocks, arena->blocks.count + 1) == 0)
		block = aligned_alloc(page, align_up(size, page));
	if (!block)
		return fail(ENOMEM, "out of memory for %s of a batch", size_phrase(wanted).text);
	arena->blocks.at[arena->blocks.count++] = block;
	arena->size = size;
	arena->next_size = 0;
	return 0;
}

uint8_t *arena_take(struct arena *arena, uint64_t size, uint64_t alignment)
{
	uint64_t at = align_up(arena->used, alignment);

	if (!arena->blocks.count || !range_fits(at, size, arena->size)) {
		if (add_block(arena, size) < 0)
			return NULL;
		at = arena->used = 0;
	}
	arena->taken += at + size - arena->used;
	arena->used = at + size;
	return arena->blocks.at[arena->blocks.count - 1] + at;
}

void arena_reset(struct arena *arena)
{
	uint64_t taken = arena->taken;

	if (arena->blocks.count > 1 || arena->size > 2 * taken + MAX_SPARE) {
		arena_free(arena);
		arena->next_size = taken + taken / 4;
	}
	arena->used = arena->taken = 0;
}

void arena_free(struct arena *arena)
{
	vec_each (block, &arena->blocks)
		free(*block);
	vec_free(&arena->blocks);
	*arena = (struct arena){ 0 };
}
