/*
 * shuffle_block. The shuffled blocks, end to end, are cut into one stretch for each rank, which is
 * shuffled window by window. Positions go round the ranks. After a change of world size, what is
 * left of the stretches is put end to end and cut again.
 */
#pragma once

#include "base/options.h"
#include "order/sequence.h"

/* What to read ahead. It remembers the window in hand, to notice a jump. Starts zeroed. */
struct lookahead {
	VEC(struct member_run) runs;
	uint64_t epoch, start, end;
};

/* The layout that a position below the sequence's size comes under. */
const struct block_layout *blocks_layout(const struct block_layout *layouts, uint64_t position);

/* Returns the member, or -ENOMEM. `lookahead`, which may be NULL, gains any runs that are due. */
int64_t blocks_member(const struct sequence *sequence, uint64_t epoch,
		      const struct block_layout *layouts, uint64_t position,
		      struct lookahead *lookahead);

/* Starts a layout for `world` at `position`, unless it is in use or there is no room. */
void blocks_lay_out(struct block_layout *layouts, uint64_t world, uint64_t position);

bool blocks_layouts_are_sound(const struct block_layout *layouts, uint64_t position);
