#include "dataset/tar_seams.h"

#include <ctype.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/tar/names.h"

/* Views and frames have dotted fields too, but there are then more samples than this to a field. */
#define MAX_DOTTED_PER_SAMPLE 4

/* Or else each numbered sample has all of them, and they are no more than this. */
#define MAX_VIEWS 64

/* The first or last sample of an archive. */
struct end {
	const struct shard *shard;
	string_vec names;
	size_t key_length;
};

typedef VEC(struct end) end_vec;

static void ends_free(end_vec *ends)
{
	vec_each (end, ends)
		strings_free(&end->names);
	vec_free(ends);
}

/* Damage is reported when the record is read, where on_error applies. */
static int add_end(end_vec *ends, struct scanner *scanner, const struct shard *shard,
		   uint64_t record)
{
	struct tar_reader reader = { scanner, NULL, shard->base + shard_offset(shard, record),
				     shard->base + shard_offset(shard, record + 1) };
	struct end end = { shard };
	struct tar_member member;
	int err = 0;

	while (err == 0 && tar_next(&reader, &member) > 0) {
		size_t length = tar_member_key_length(&member);

		if (length && (!end.key_length || length == end.key_length)) {
			end.key_length = length;
			err = strings_add(&end.names, "%s", member.name);
		}
	}
	if (err < 0 || !end.key_length || (err = vec_push(ends, end)) < 0)
		strings_free(&end.names);
	return err;
}

static int add_ends(end_vec *ends, const struct shard *shard, struct file *file)
{
	struct heartbeat heartbeat = { 0 };
	scoped(scanner_free) struct scanner scanner = { .file = file,
							.heartbeat = &heartbeat,
							.fd = file_reopen(file, O_RDONLY) };
	int err = scanner.fd < 0 ? fail(-scanner.fd, "%s: %s", shard->path, strerror(-scanner.fd))
				 : add_end(ends, &scanner, shard, 0);

	return err < 0 || shard->count == 1 ? err
					    : add_end(ends, &scanner, shard, shard->count - 1);
}

static int compare_keys(const struct end *a, const struct end *b)
{
	return compare_runs(a->names.at[0], a->key_length, b->names.at[0], b->key_length);
}

static int by_key_and_shard(const void *left, const void *right)
{
	const struct end *a = left, *b = right;

	return compare_keys(a, b) ?: (a->shard > b->shard) - (a->shard < b->shard);
}

/* As within an archive, a key that comes again with any of the same files is another sample. */
static bool are_parts(const struct end *a, const struct end *b)
{
	if (compare_keys(a, b) || a->shard == b->shard)
		return false;
	vec_each (one, &a->names)
		vec_each (other, &b->names)
			if (same_text_in_any_case(*one, *other))
				return false;
	return true;
}

static size_t count_dotted_fields(const struct table *table)
{
	size_t count = 0;

	vec_each (field, &table->fields)
		count += tar_stem_length(field->name) > 0;
	return count;
}

/* cat.1.jpg, cat.2.jpg and so on would be one sample, as s1.0.jpg and s1.1.jpg are meant to be. */
static bool is_merged(const struct table *table, const struct end *end, size_t dotted)
{
	const char *path = end->names.at[0], *first = path + end->key_length + 1;
	bool has_several_stems = false, has_numbered_stems = true, has_numbered_key = false;

	vec_each (name, &end->names) {
		const char *field = *name + end->key_length + 1;

		if (!tar_stem_length(field))
			return false;
		has_several_stems |= !tar_same_stem(first, field);
		has_numbered_stems &= isdigit((uint8_t)*field) != 0;
	}
	for (const char *at = basename(path); at < first; at++)
		has_numbered_key |= isdigit((uint8_t)*at) != 0;
	if (!has_several_stems)
		return false;
	if (!has_numbered_key)
		return has_numbered_stems || dotted > MAX_DOTTED_PER_SAMPLE;
	if (dotted > MAX_VIEWS)
		return true;
	return has_numbered_stems && (table->samples == 1 || end->names.count < dotted);
}

int tar_check_seams(const struct table *table, const file_vec *files, const struct opener *opener)
{
	scoped(ends_free) end_vec ends = { 0 };
	bool may_be_merged, may_be_split;
	size_t dotted;

	if (table->format != &format_tar || opener->options->format)
		return 0;
	dotted = count_dotted_fields(table);
	may_be_merged = dotted > MAX_DOTTED_PER_SAMPLE * (table->samples - 1);
	may_be_split = table->shards.count > 1 && tar_may_be_misgrouped(&table->fields);
	if (!may_be_merged && !may_be_split)
		return 0;
	vec_each (shard, &table->shards) {
		int err;

		opener_heartbeat(opener, shard->path);
		if ((err = add_ends(&ends, shard, &files->at[shard->file])) < 0)
			return err;
	}
	vec_each (end, &ends)
		if (may_be_merged && is_merged(table, end, dotted) &&
		    tar_fail_dotted(end->names.at[0]) < 0)
			return fail_within(-EINVAL, "%s", end->shard->path);
	if (ends.count)
		qsort(ends.at, ends.count, sizeof(*ends.at), by_key_and_shard);
	for (size_t i = 1; may_be_split && i < ends.count; i++) {
		const struct end *a = &ends.at[i - 1], *b = &ends.at[i];

		if (are_parts(a, b))
			return fail(EINVAL,
				    "'%s' in %s and '%s' in %s would each be a sample without the "
				    "other; put a sample's files in one archive, join the archives "
				    "as NAME=PATH, " TAR_IF_MEANT,
				    a->names.at[0], a->shard->path, b->names.at[0], b->shard->path);
	}
	return 0;
}
