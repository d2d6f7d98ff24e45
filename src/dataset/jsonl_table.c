#include "dataset/jsonl_table.h"

#include "format/json/jsonl.h"

#define NOTE_HINT \
	"if one is a note, give a pattern that leaves it out; if both are data, set format=jsonl"

static size_t count_shared_keys(const struct shard *shard, const struct shard *other)
{
	size_t shared = 0, hint = 0;

	vec_each (field, &shard->fields) {
		long found = fields_find(&other->fields, field->name, strlen(field->name), hint);

		shared += found >= 0;
		hint = (size_t)(found + 1);
	}
	return shared;
}

/* Records may lack some keys, but one that is a file of its own has to show that it belongs. */
static int compare_keys(const struct shard *shard, const struct shard *largest)
{
	size_t shared = count_shared_keys(shard, largest);

	if (shard->variant & JSON_ONE_OBJECT &&
	    shared < MAX(shard->fields.count, largest->fields.count))
		return fail(EINVAL,
			    "%s: it is one JSON object, with other keys than %s; " NOTE_HINT,
			    shard->path, largest->path);
	if (!shared && shard->fields.count && largest->fields.count)
		return fail(EINVAL, "%s: it shares no key with %s; " NOTE_HINT, shard->path,
			    largest->path);
	return 0;
}

int jsonl_check_table(const struct table *table, bool is_joined)
{
	const struct shard *largest = table->shards.at, *document = NULL;
	bool has_lines = false;
	int err = 0;

	if (!largest)
		return 0;
	vec_each (shard, &table->shards) {
		if (shard->count > largest->count ||
		    (largest->variant & ~shard->variant & JSON_ONE_OBJECT))
			largest = shard;
		if (!document && shard->variant & JSON_ONE_OBJECT &&
		    (shard->variant & JSON_NESTS || table->samples == 1))
			document = shard;
		has_lines |= !(shard->variant & JSON_ONE_OBJECT);
	}
	/* A file for each sample, whose number the join checks. */
	if (is_joined && !has_lines && table->samples > 1)
		return 0;
	if (document && !has_lines)
		return fail(
			EINVAL,
			"%s: it is one JSON object, so would be one sample; set format=jsonl if "
			"it is. If it holds the samples, write them as an array or as lines: "
			"`jq -c '.KEY[]'`, or to_json(orient=\"records\") in pandas",
			document->path);
	for (size_t i = 0; err == 0 && i < table->shards.count; i++)
		err = compare_keys(&table->shards.at[i], largest);
	return err;
}
