/*
 * Gives a draft's delivered fields their places in a batch. The front holds what is written before
 * the batch is complete, and so must stay put. The tail holds the rest, whose sizes come later.
 */
#pragma once

#include "batch/draft.h"

/* Sizes saturate at this, so that one check catches a batch that no machine could hold. */
#define BATCH_MAX ((uint64_t)1 << 46)

/* Dense columns, the outputs of sample steps, and then `records`, at `alignment`. */
void collate_plan_front(struct draft *draft, uint64_t alignment);

/* Returns the size of the whole batch. */
uint64_t collate_plan_tail(struct draft *draft);

/* Has dense columns and records put straight into `memory`. */
void collate_place_columns(struct draft *draft, struct slice memory);

/* Moves those to the scratch, for a batch that needs other memory. */
int collate_move_out(struct draft *draft);

/* Points the outputs of such steps into `memory`. Returns whether any was somewhere else. */
bool collate_place_outputs(struct draft *draft, enum field_origin origin, uint8_t *memory);

/* Copies the columns' values that aren't in `memory` yet, and writes the batch's description. */
void collate_write(struct draft *draft, uint8_t *memory);
