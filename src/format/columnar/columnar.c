#include "format/columnar/columnar.h"

#include "base/json_tree.h"
#include "format/columnar/groups.h"
#include "format/columnar/huggingface.h"
#include "format/copies.h"

/* In a copy's name. Another layout of records, or other values for the same file, take the next. */
#define COPY_VERSION 1

/* A run of equal rows takes a few bytes in the file, but each may take twelve in the index. */
#define FREE_ROWS (16 * MIB)
#define MAX_ROWS_PER_BYTE 64

struct pass {
	const struct columnar_file *file;
	const struct leaf *leaf;
};

static int check_names_differ(const struct columnar_file *file)
{
	scoped(strings_free) string_vec names = { 0 };

	vec_each (leaf, &file->leaves)
		if (!leaf->refusal && strings_add(&names, "%s", leaf->name) < 0)
			return -ENOMEM;
	strings_sort(&names);
	for (size_t i = 1; i < names.count; i++)
		if (same_text(names.at[i - 1], names.at[i]))
			return fail(EINVAL, "it has two columns named %s", names.at[i]);
	return 0;
}

int columnar_open(struct scanner *scanner, const struct columnar_ops *ops, bool needs_rows,
		  struct columnar_file **file)
{
	uint64_t size = scanner->file->size;
	int err;

	*file = calloc(1, ops->file_size);
	if (!*file)
		return fail_no_memory();
	(*file)->ops = ops;
	if (file_has_copy(scanner->file) || scanner->file->load_chunk ||
	    scanner->file->content == ITEM_UNPACKED)
		return fail(ENOTSUP, "it is compressed as a whole, so its columns cannot be read "
				     "apart; unpack it");
	if ((err = ops->open(scanner, *file, needs_rows)) < 0)
		return err;
	if ((*file)->rows > FREE_ROWS + size * MAX_ROWS_PER_BYTE)
		return fail(E2BIG, "its %s claim to hold %lu rows, past the limit of %d to a byte",
			    size_phrase(size).text, (*file)->rows, MAX_ROWS_PER_BYTE);
	huggingface_name_media(*file);
	return check_names_differ(*file);
}

void columnar_close(struct columnar_file **file)
{
	if (!*file)
		return;
	(*file)->ops->close(*file);
	vec_free(&(*file)->leaves);
	json_object_put((*file)->description);
	free(take(*file));
}

static void forget_file(void *file)
{
	columnar_close(&(struct columnar_file *){ file });
}

/* A wide table's description is large, and the scans of its leaves come one after another. */
static int recall_file(struct scanner *scanner, const struct columnar_ops *ops,
		       struct scan_memo *memo)
{
	struct file_version version = file_version_of(scanner->file);
	scoped(columnar_close) struct columnar_file *file = NULL;
	int err;

	if (memo->state && same_text(memo->path, scanner->file->path) &&
	    memcmp(&memo->version, &version, sizeof(version)) == 0)
		return 0;
	scan_memo_free(memo);
	if ((err = columnar_open(scanner, ops, true, &file)) < 0)
		return err;
	*memo = (struct scan_memo){ strdup(scanner->file->path), version };
	if (!memo->path)
		return fail_no_memory();
	memo->state = take(file);
	memo->free_state = forget_file;
	return 0;
}

static int run_pass(struct scanner *scanner, const struct pass *pass, struct column_writer *writer)
{
	const struct columnar_file *file = pass->file;
	int err;

	writer->type = &pass->leaf->type;
	writer->most_bytes = most_decoded(scanner->file->size);
	err = file->ops->read(scanner, file, (size_t)(pass->leaf - file->leaves.at), writer)
		      ?: writer_finish(writer);
	if (err == 0 && writer->summary.rows != file->rows)
		return fail(EBADMSG, "it has %lu rows, where the file has %lu",
			    writer->summary.rows, file->rows);
	return err;
}

static int write_copy(struct scanner *scanner, struct copy_writer *copy, void *pass)
{
	scoped(writer_free) struct column_writer writer = { .copy = copy };

	copy_expect(copy, 0);
	return run_pass(scanner, pass, &writer);
}

static int describe(struct shard *shard, const struct leaf *leaf,
		    const struct column_summary *summary, const length_vec *sizes)
{
	struct column_notes notes = { leaf->type, summary->null_levels, summary->exceeds_float,
				      sizes->count };

	return bytes_append(&shard->notes, &notes, sizeof(notes))
		       ?: bytes_append(&shard->notes, sizes->at, sizes->count * sizeof(uint32_t))
 ?: column_add_fields(leaf, summary, &shard->fields);
}

static int index_in_place(struct scanner *scanner, const struct pass *pass, struct shard *shard)
{
	scoped(writer_free) struct column_writer writer = { 0 };
	int err = run_pass(scanner, pass, &writer);

	if (err < 0)
		return err;
	shard->offsets = writer.offsets;
	writer.offsets = (offset_vec){ 0 };
	shard->variant = writer.summary.null_levels != 0;
	return describe(shard, pass->leaf, &writer.summary, &writer.sizes);
}

static int read_sizes(struct scanner *scanner, uint64_t at, length_vec *sizes, struct shard *shard)
{
	uint64_t offset = 0;

	for (uint64_t row = 0; row < shard->count; row++) {
		const uint8_t *bytes;
		uint32_t size;
		int err = scanner_peek(scanner, at + row * sizeof(size), sizeof(size), &bytes);

		if (err < 0)
			return err;
		memcpy(&size, bytes, sizeof(size));
		if (vec_push(sizes, size) < 0 || vec_push(&shard->offsets, offset) < 0)
			return -ENOMEM;
		offset += size & ~DESCRIBED;
		shard->variant |= size >= DESCRIBED;
	}
	sizes->count = shard->variant ? sizes->count : 0;
	return vec_push(&shard->offsets, offset);
}

/* The cache may have had the copy, so all that the index needs is read from that. */
static int index_copy(struct scanner *scanner, const struct pass *pass, struct shard *shard)
{
	char how[FIELD_NAME_MAX + 32];
	struct column_summary summary;
	length_vec sizes = { 0 };
	const uint8_t *bytes;
	uint64_t end;
	int err;

	snprintf(how, sizeof(how), "decoded (%d) for %s", COPY_VERSION, pass->leaf->name);
	err = copies_go_by_version(scanner)
		      ?: cached_copy_use(scanner, how, write_copy, (void *)pass, NULL);
	end = scanner->file->size - sizeof(summary);
	if (err < 0 || (err = scanner_peek(scanner, end, sizeof(summary), &bytes)) < 0)
		return err;
	memcpy(&summary, bytes, sizeof(summary));
	shard->stride = summary.stride;
	if (!summary.stride)
		err = read_sizes(scanner, end - shard->count * sizeof(uint32_t), &sizes, shard);
	err = err ?: describe(shard, pass->leaf, &summary, &sizes);
	vec_free(&sizes);
	return err;
}

static int index_groups(struct scanner *scanner, const struct pass *pass, struct shard *shard)
{
	const struct columnar_file *file = pass->file;
	struct column_summary summary = { 0 };
	int result = file->ops->list_groups(file, (size_t)(pass->leaf - file->leaves.at),
					    scanner->file->size, &shard->groups, &summary);

	if (result == GROUPS_UNKNOWN)
		result = groups_survey(scanner, &pass->leaf->type, shard, &summary);
	else if (result == GROUPS_UNSIZED)
		result = groups_estimate_sizes(scanner, shard);
	shard->variant = true;
	return result < 0 ? result : describe(shard, pass->leaf, &summary, &(length_vec){ 0 });
}

/* Where a single number lies would take more room to say than a copy of it does. */
static bool may_lie_in_place(const struct leaf_type *type)
{
	return type->levels == (type->kind == LEAF_NUMBER);
}

static int index_leaf(struct scanner *scanner, const struct pass *pass, struct shard *shard)
{
	int err = NOT_IN_PLACE;

	if (pass->leaf->refusal)
		return fail(ENOTSUP, "%s", pass->leaf->refusal);
	if (scanner->file->remote && pass->file->ops->list_groups)
		err = index_groups(scanner, pass, shard);
	else if (may_lie_in_place(&pass->leaf->type))
		err = index_in_place(scanner, pass, shard);
	if (err == NOT_IN_PLACE)
		err = index_copy(scanner, pass, shard);
	return err ?: huggingface_add_classes(pass->file, pass->leaf, &shard->notes);
}

static int list_leaves(const struct columnar_file *file, struct shard *shard)
{
	vec_each (leaf, &file->leaves)
		if (leaf_is_listed(leaf) &&
		    bytes_append(&shard->notes, leaf->name, strlen(leaf->name) + 1) < 0)
			return -ENOMEM;
	return 0;
}

int columnar_index(struct scanner *scanner, struct shard *shard)
{
	scoped(scan_memo_free) struct scan_memo own = { 0 };
	struct scan_memo *memo = scanner->memo ?: &own;
	int err = recall_file(scanner, shard->format->columnar, memo);
	const struct columnar_file *file = memo->state;

	if (err < 0 || !(shard->count = file->rows))
		return err;
	if (!scanner->part && file->ops->list_groups &&
	    file->ops->list_groups(file, 0, 0, &shard->groups, NULL) < 0)
		return -ENOMEM;
	if (!scanner->part)
		return list_leaves(file, shard);
	vec_each (leaf, &file->leaves) {
		if (!same_text(leaf->name, part_text(scanner->part)))
			continue;
		err = index_leaf(scanner, &(struct pass){ file, leaf }, shard);
		return err < 0 ? fail_within(err, "the column %s", leaf->name) : 0;
	}
	return fail(EINVAL, "it has no column named %s", part_text(scanner->part));
}
