#include "format/tar_seams.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/tar.h"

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
	struct pulse pulse = { 0 };
	scoped(scanner_free) struct scanner scanner = { .file = file,
							.pulse = &pulse,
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

int tar_check_seams(const struct table *table, const file_vec *files, const struct opener *opener)
{
	scoped(ends_free) end_vec ends = { 0 };

	if (table->format != &format_tar || table->shards.count < 2 || opener->options->format ||
	    !tar_may_be_misgrouped(&table->fields))
		return 0;
	vec_each (shard, &table->shards) {
		int err;

		opener_beat(opener, shard->path);
		if ((err = add_ends(&ends, shard, &files->at[shard->file])) < 0)
			return err;
	}
	if (ends.count)
		qsort(ends.at, ends.count, sizeof(*ends.at), by_key_and_shard);
	for (size_t i = 1; i < ends.count; i++) {
		const struct end *a = &ends.at[i - 1], *b = &ends.at[i];

		if (are_parts(a, b))
			return fail(EINVAL,
				    "'%s' in %s and '%s' in %s would each be a sample without the "
				    "other; put a sample's files in one archive, join the archives "
				    "as NAME=PATH, or set format=tar if that is meant",
				    a->names.at[0], a->shard->path, b->names.at[0], b->shard->path);
	}
	return 0;
}
