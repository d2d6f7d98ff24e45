#include "dataset/table_checks.h"

#include "format/csv/csv.h"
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

/*
 * A file that is one object may be a sample, a whole dataset or a note, and only the files beside
 * it can tell. Fails, naming a file, if one seems not to hold samples as the others do.
 */
static int jsonl_check_table(const struct table *table, bool is_joined)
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

static const struct shard *find_empty_rows(const struct table *table)
{
	vec_each (shard, &table->shards)
		if (shard->format == &format_csv && shard->variant & CSV_HAS_EMPTY_ROWS)
			return shard;
	return NULL;
}

/* Such a row is a spacer or a sample with no values. A whole source of equal length tells which. */
static int check_empty_rows(const table_vec *tables, const struct table *table)
{
	const struct shard *shard = find_empty_rows(table);

	if (!shard || tables->count == 1)
		return 0;
	vec_each (other, tables)
		if (other->samples == table->samples && !find_empty_rows(other))
			return 0;
	return fail(EINVAL,
		    "%s: it has rows of empty cells, which are left out, so the join could pair "
		    "later rows wrongly; delete them, or write NaN in those that are samples "
		    "(na_rep=\"NaN\" in pandas)",
		    shard->path);
}

int tables_check(const table_vec *tables, const struct rf_options *options)
{
	bool trusts_json = options->format && same_text(options->format, "jsonl");

	vec_each (table, tables) {
		int err = table->format == &format_jsonl && !trusts_json
				  ? jsonl_check_table(table, tables->count > 1)
				  : check_empty_rows(tables, table);

		if (err < 0)
			return err;
	}
	return 0;
}
