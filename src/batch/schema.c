#include "batch/schema.h"

static long append(struct schema *schema, struct schema_entry entry)
{
	entry.replaced_by = NO_FIELD;
	entry.is_delivered = true;
	return vec_push(&schema->entries, entry) < 0 ? -ENOMEM : (long)schema->entries.count - 1;
}

static long deliver(struct schema *schema, struct schema_entry entry, size_t place)
{
	long number = append(schema, entry);

	if (number < 0 || vec_push(&schema->delivered, 0) < 0)
		return -ENOMEM;
	memmove(schema->delivered.at + place + 1, schema->delivered.at + place,
		(schema->delivered.count - 1 - place) * sizeof(uint32_t));
	schema->delivered.at[place] = (uint32_t)number;
	return number;
}

int schema_init(struct schema *schema, struct dataset *dataset)
{
	*schema = (struct schema){ dataset };
	for (size_t i = 0; i < dataset->columns.count; i++)
		if (deliver(schema, (struct schema_entry){ .is_data = true }, i) < 0)
			return -ENOMEM;
	return 0;
}

void schema_free(struct schema *schema)
{
	vec_free(&schema->entries);
	vec_free(&schema->delivered);
}

long schema_add(struct schema *schema, struct field output, enum field_origin origin)
{
	vec_each (number, &schema->delivered)
		if (same_text(schema_field(schema, *number)->name, output.name))
			return fail(EINVAL, "a field named %s is to be added, but %s", output.name,
				    schema->entries.at[*number].is_data
					    ? "the data has one; leave that out with fields"
					    : "an option adds one too");
	return deliver(schema, (struct schema_entry){ output, origin },
		       schema->delivered.count - schema->metadata_count);
}

long schema_add_metadata(struct schema *schema, struct field output)
{
	schema->metadata_count++;
	return deliver(schema, (struct schema_entry){ output, FROM_BATCH_STEP },
		       schema->delivered.count);
}

long schema_replace(struct schema *schema, size_t input, struct field output,
		    enum field_origin origin)
{
	long number;

	output = field_named_after(output, schema_field(schema, input)->name, "");
	number = append(schema, (struct schema_entry){ output, origin, .is_data = true });
	if (number < 0)
		return number;
	schema->entries.at[input].replaced_by = number;
	schema->entries.at[input].is_delivered = false;
	vec_each (each, &schema->delivered)
		*each = *each == input ? (uint32_t)number : *each;
	return number;
}

void schema_hide(struct schema *schema, size_t number)
{
	schema->entries.at[number].is_delivered = false;
	vec_each (each, &schema->delivered)
		if (*each == number)
			vec_remove(&schema->delivered, each);
}

struct field field_named_after(struct field field, const char *name, const char *suffix)
{
	*field.name = '\0';
	text_append(field.name, sizeof(field.name), "%s%s", name, suffix);
	return field;
}
