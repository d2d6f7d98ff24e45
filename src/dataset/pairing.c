#include "dataset/pairing.h"

#include "base/cleanup.h"
#include "dataset/name_column.h"
#include "dataset/namesakes.h"
#include "format/file_list.h"

/* A table, and a name for each of its files: its images, or else its shards. */
struct side {
	struct table *table;
	struct names names;
};

static void side_free(struct side *side)
{
	names_free(&side->names);
}

static uint64_t count_files(const struct table *table)
{
	return table->shards.count && shard_lists_files(table->shards.at) ? table->samples
									  : table->shards.count;
}

static bool has_file_per_sample(const struct table *table)
{
	return count_files(table) == table->samples;
}

static bool has_chosen_order(const struct table *table)
{
	return table->is_listed || table->format == &format_list;
}

static int list_files(struct side *side, const file_vec *files)
{
	vec_each (shard, &side->table->shards) {
		for (uint64_t i = 0; i < (shard_lists_files(shard) ? shard->count : 1); i++) {
			const char *name = shard_lists_files(shard) ? sample_file_name(shard, i)
								    : shard->path;
			const char *folder = is_absolute(name) ? NULL : files->at[shard->file].path;

			if (names_add(&side->names, folder, name) < 0)
				return -ENOMEM;
		}
	}
	return 0;
}

/* The notes may lie in a mapped index. File-per-sample shards have no lengths. */
static int reorder_images(struct shard *shard, const size_t *places, uint64_t first)
{
	byte_vec notes = { 0 };
	struct sample_file *files;

	if (bytes_append(&notes, shard->notes.at, shard->notes.count) < 0)
		return -ENOMEM;
	files = (struct sample_file *)(notes.at + sizeof(struct file_list_header));
	for (size_t i = 0; i < shard->count; i++)
		files[places[i] - first] = *sample_file(shard, i);
	free(shard->notes.capacity ? shard->notes.at : NULL);
	shard->notes = notes;
	return 0;
}

static int compare_shards(const void *left, const void *right)
{
	const struct shard *a = left, *b = right;

	return (a->first > b->first) - (a->first < b->first);
}

/* `places` has one for each file. */
static int reorder(struct table *table, const size_t *places)
{
	uint64_t samples = 0;

	vec_each (shard, &table->shards) {
		size_t count = shard_lists_files(shard) ? shard->count : 1, least = SIZE_MAX,
		       most = 0;

		for (size_t i = 0; i < count; i++) {
			least = MIN(least, places[i]);
			most = MAX(most, places[i]);
		}
		if (most - least >= count)
			return fail(EINVAL,
				    "joined files are paired by name, but the partners of those in "
				    "%s aren't together; give its side as one folder or pattern",
				    shard->path);
		if (shard_lists_files(shard) && reorder_images(shard, places, least) < 0)
			return -ENOMEM;
		shard->first = least;
		places += count;
	}
	qsort(table->shards.at, table->shards.count, sizeof(struct shard), compare_shards);
	vec_each (shard, &table->shards) {
		shard->first = samples;
		samples += shard->count;
	}
	return 0;
}

static size_t first_misplaced(const struct matching *matching)
{
	size_t which = 0;

	while (matching->partners.at[which] == which)
		which++;
	return which;
}

static bool is_sorted(const struct names *names)
{
	for (size_t i = 1; i < names->starts.count; i++)
		if (strcmp(names_at(names, i - 1), names_at(names, i)) > 0)
			return false;
	return true;
}

/* A sorted list is in no order of the user's own. Any other may be, or may be a folder's whim. */
static int follow(const struct names *leader, struct side *side, const struct matching *matching)
{
	size_t which = first_misplaced(matching);

	if (!has_chosen_order(side->table) || is_sorted(&side->names))
		return reorder(side->table, matching->partners.at);
	return fail(EINVAL,
		    "joined files have the same names in another order, so %s would be paired with "
		    "%s; sort them to pair by name or, if that is meant, give images as file lists",
		    names_at(leader, which), names_at(&side->names, which));
}

static bool are_same_files(const struct side *first, const struct side *second,
			   const struct matching *matching)
{
	for (size_t i = 0; i < matching->partners.count; i++)
		if (!same_text(names_at(&second->names, i),
			       names_at(&first->names, matching->partners.at[i])))
			return false;
	return true;
}

static int check_counts_agree(const struct side *first, const struct side *second,
			      const struct matching *matching)
{
	size_t which = first_misplaced(matching);

	for (size_t i = 0; i < matching->partners.count; i++)
		if (second->table->shards.at[i].count !=
		    (shard_lists_files(first->table->shards.at)
			     ? 1
			     : first->table->shards.at[matching->partners.at[i]].count))
			return fail(EINVAL,
				    "joined files sort differently, so %s would be paired with %s; "
				    "name them in order, as with {1..12}",
				    names_at(&first->names, which),
				    names_at(&second->names, which));
	return 0;
}

#define BY_POSITION "to pair files by position, give each side as a list"

/* Returns 1 if their names have settled the order, or 0 if they say nothing. */
static int pair_files(struct side *first, struct side *second)
{
	scoped(matching_free) struct matching matching = { 0 };
	bool is_chosen = has_chosen_order(first->table) || has_chosen_order(second->table);
	bool are_samples = has_file_per_sample(first->table) && has_file_per_sample(second->table);
	bool is_short = first->table->samples != second->table->samples;
	int err = names_match(&first->names, &second->names, &matching);

	if (err < 0)
		return err;
	if (matching.orphan && are_samples && is_short)
		return fail(EINVAL,
			    "joined sources differ in length, with %lu and %lu files: %s has no "
			    "partner; to take only some, list them in a text file and set files",
			    first->table->samples, second->table->samples, matching.orphan);
	if (matching.orphan && are_samples && !is_chosen)
		return fail(EINVAL,
			    "joined files are paired by name, but %s has no partner among those "
			    "such as %s; " BY_POSITION,
			    matching.orphan,
			    names_at(matching.orphan_is_first ? &second->names : &first->names, 0));
	if (matching.orphan || is_short)
		return 0;
	if (are_samples && !is_chosen && names_are_of_others(&first->names, &second->names))
		return fail(
			EINVAL,
			"joined files are paired by name, but %s and %s seem to be of different "
			"things; " BY_POSITION,
			names_at(&first->names, matching.partners.at[0]),
			names_at(&second->names, 0));
	/* Files can be joined with themselves in another order only on purpose. */
	if (matching.is_in_order || (is_chosen && are_same_files(first, second, &matching)))
		return 1;
	if (!are_samples && !shard_lists_files(second->table->shards.at))
		err = check_counts_agree(first, second, &matching);
	return err ?: follow(&first->names, second, &matching) ?: 1;
}

/* Files can be put in the order of a table's rows, but not the rows in that of the files. */
static int pair_with_rows(const struct table *rows, struct side *side, const file_vec *files,
			  const struct opener *opener)
{
	scoped(name_columns_free) struct name_columns columns = { 0 };
	scoped(matching_free) struct matching best = { 0 };
	const struct name_column *column = NULL;
	size_t which;
	int err = name_columns_read(&columns, rows, files, &side->names, opener);

	for (size_t i = columns.count; err == 0 && i--;) {
		scoped(matching_free) struct matching matching = { 0 };

		if (columns.at[i].names.starts.count != rows->samples ||
		    (err = names_match(&columns.at[i].names, &side->names, &matching)) < 0 ||
		    matching.orphan || (column && columns.at[i].counts_rows))
			continue;
		if (matching.is_in_order && !columns.at[i].counts_rows)
			return 1;
		column = &columns.at[i];
		matching_free(&best);
		best = matching;
		matching = (struct matching){ 0 };
	}
	if (err < 0 || !column || best.is_in_order)
		return err;
	if (rows < side->table && !column->counts_rows)
		return follow(&column->names, side, &best) ?: 1;
	which = first_misplaced(&best);
	return fail(EINVAL,
		    "%s: its column %s has the names of the joined files in another order, so row "
		    "%zu would be paired with %s; %s",
		    rows->shards.at->path, rows->fields.at[column->field].name, which,
		    names_at(&side->names, which),
		    column->counts_rows
			    ? "give the files as a file list, in the order of the rows"
			    : "give it as the first source, and the files are put in its order");
}

static bool may_name_files(const struct table *rows, const struct table *table)
{
	return rows->format->is_text && !has_file_per_sample(rows) && has_file_per_sample(table) &&
	       rows->samples == table->samples && table->format != &format_list;
}

static int pair(struct table *earlier, struct table *later, const file_vec *files,
		const struct opener *opener)
{
	scoped(side_free) struct side first = { earlier };
	scoped(side_free) struct side second = { later };

	if (earlier->part || later->part || earlier->samples < 2 || later->samples < 2 ||
	    (earlier->format == &format_list && later->format == &format_list))
		return 0;
	if (may_name_files(earlier, later))
		return list_files(&second, files)
			       ?: pair_with_rows(earlier, &second, files, opener);
	if (may_name_files(later, earlier))
		return list_files(&first, files) ?: pair_with_rows(later, &first, files, opener);
	if (count_files(earlier) < 2 ||
	    (count_files(earlier) != count_files(later) &&
	     (!has_file_per_sample(earlier) || !has_file_per_sample(later))))
		return 0;
	return list_files(&first, files)
		       ?: list_files(&second, files)
		       ?: pair_files(&first, &second);
}

int pair_tables(table_vec *tables, const file_vec *files, const struct opener *opener)
{
	vec_each (later, tables) {
		int result = 0;

		for (struct table *earlier = tables->at; !result && earlier < later; earlier++)
			result = pair(earlier, later, files, opener);
		if (result < 0)
			return result;
	}
	return 0;
}
