/* Finds the fields of a format whose records each name their own, by parsing every one. */
#pragma once

#include "format/format.h"

/* What one record says of a field. It counts only if the whole record parses. */
struct observation {
	uint32_t field;
	enum rf_dtype dtype;
	bool opaque, untyped;
	uint8_t limits;
	uint32_t ndim;
	uint64_t shape[RF_MAX_DIMS];
};

struct tally {
	uint64_t records;	   /* that have the field */
	size_t observation;	   /* its latest, if that is this record's */
	struct observation merged; /* the last that was, since most records only repeat it */
};

struct inference {
	struct sink sink;
	struct scanner *scanner;
	struct shard *shard;
	enum field_rule rule;
	size_t next_field;
	uint64_t parsed;
	VEC(struct observation) observations;
	VEC(struct tally) tallies;
	char first_damage[MESSAGE_MAX];
};

/* Forgets any fields that the shard has. Values will be merged into their fields by `rule`. */
void inference_init(struct inference *inference, struct scanner *scanner, struct shard *shard,
		    enum field_rule rule);
void inference_free(struct inference *inference);

/* The shard has its variant, and this record's offset. A damaged record is passed over. */
int inference_add(struct inference *inference, struct record record);

/* Takes all the records so far as damaged. */
void inference_forget_fields(struct inference *inference);

/* Fails if every record was damaged. */
int inference_finish(struct inference *inference);

/* All of the above, for a shard whose records were found without reading them. */
int infer_schema(struct scanner *scanner, struct shard *shard, enum field_rule rule);

/* Parses a record, in a copy that is kept in `buffer`. */
int record_parse_copy(struct scanner *scanner, const struct shard *shard, uint64_t number,
		      byte_vec *buffer, struct sink *sink);
