/* The sink that puts one table's values into a batch. */
#pragma once

#include "batch/layout.h"
#include "dataset/dataset.h"

/* The end of a batch, for ragged values that aren't in their records as they are. */
struct heap {
	uint64_t start, end;
	uint64_t used; /* from `start`; it counts on past `end`, where nothing is written */
};

static inline bool heap_is_whole(const struct heap *heap)
{
	return heap->used <= heap->end - heap->start;
}

/* The batch that is being filled. */
struct target {
	uint8_t *memory;
	const struct layout_field *fields; /* one for each column */
	size_t rows;
	struct heap heap;
};

/* Where a row of a dense or ragged field is, as the field is described now. */
uint8_t *target_value(const struct target *target, const struct layout_field *field, size_t row,
		      size_t *size);

/* NULL if the heap is too small, which only the batch as a whole can mend. */
uint8_t *heap_claim(struct target *target, uint64_t size, uint64_t alignment);

/* The caller sets `target` for each batch. */
struct collator {
	struct sink sink;
	const struct dataset *dataset;
	const struct table *table;
	struct target *target;

	const struct shard *shard;
	struct record record;
	size_t row;
	size_t next_field;
	size_t values;	     /* put from this record */
	size_t columns;	     /* that the table fills */
	uint64_t turn;	     /* counts records */
	VEC(uint64_t) turns; /* in which each column was last put */
};

int collator_init(struct collator *collator, const struct dataset *dataset,
		  const struct table *table);
void collator_free(struct collator *collator);

/* Parses a record that lies in the batch. -EBADMSG if it is damaged. */
int collator_take(struct collator *collator, const struct shard *shard, struct record record,
		  size_t row);
