/* The sink that puts one table's values into a draft's columns. */
#pragma once

#include "batch/draft.h"

struct parser {
	struct sink sink;
	const struct dataset *dataset;
	const struct table *table;
	struct draft *draft;

	const struct shard *shard;
	struct record record;
	size_t row;
	size_t next_field;
	size_t values;	     /* put from this record */
	size_t columns;	     /* that the table fills */
	uint64_t turn;	     /* counts records */
	VEC(uint64_t) turns; /* in which each column was last put */
};

int parser_init(struct parser *parser, struct draft *draft, const struct table *table);
void parser_free(struct parser *parser);

/* Ragged values stay in the record where they can. -EBADMSG if it is damaged. */
int parser_take(struct parser *parser, const struct shard *shard, struct record record, size_t row);
