/* Every field that a batch has at any stage, and which of them are delivered. */
#pragma once

#include "dataset/dataset.h"

#define NO_FIELD (-1)

enum field_origin {
	FROM_RECORDS,
	FROM_SAMPLE_STEP,
	FROM_BATCH_STEP,
};

struct schema_entry {
	struct field output; /* unless it is a column */
	enum field_origin origin;
	long replaced_by;
	bool is_delivered;
	bool is_claimed;     /* by a step, as masks or boxes */
	bool is_data;	     /* a column, or what has taken one's place */
	uint32_t decoded_as; /* a bit for each file_kind whose ops read it, if need be in part */
};

/* A field goes by its number among the entries, of which the dataset's columns are the first. */
struct schema {
	struct dataset *dataset;
	VEC(struct schema_entry) entries;
	VEC(uint32_t) delivered; /* in a batch's order */
	size_t metadata_count;	 /* those at its end, which stay there */
	bool has_unknown_sizes;	 /* some output's depends on the records' values */
};

int schema_init(struct schema *schema, struct dataset *dataset);
void schema_free(struct schema *schema);

static inline const struct field *schema_field(const struct schema *schema, size_t number)
{
	return schema->entries.at[number].origin == FROM_RECORDS
		       ? &schema->dataset->columns.at[number].field
		       : &schema->entries.at[number].output;
}

/* These deliver a step's output, and return its number or an error. */
long schema_add(struct schema *schema, struct field output, enum field_origin origin);
long schema_add_metadata(struct schema *schema, struct field output);

/* The output takes the input's name and place. */
long schema_replace(struct schema *schema, size_t input, struct field output,
		    enum field_origin origin);

void schema_hide(struct schema *schema, size_t number);

/* "NAME" and then the suffix, as a field's name. */
struct field field_named_after(struct field field, const char *name, const char *suffix);
