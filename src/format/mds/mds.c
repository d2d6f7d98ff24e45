/* An MDS shard: a count, a table of offsets, its columns described in JSON, then the records. */
#include "base/json_tree.h"
#include "format/mds/column.h"

#define DESCRIPTION_MAX (16 * MIB)

/* How many records are tried for the type of an ndarray column that names none. */
#define TYPE_TRIES 16

static uint64_t table_end(uint64_t count)
{
	return 4 + 4 * (count + 1);
}

static bool description_fits(uint64_t count, uint64_t first_offset)
{
	return first_offset > table_end(count) &&
	       first_offset - table_end(count) <= DESCRIPTION_MAX;
}

/* It has no magic number, but few files begin with a rising table that points just past itself. */
static bool mds_probe(const struct probe_data *probe)
{
	const uint8_t *head = probe->head;
	uint64_t end;

	if (probe->size < 8 || !description_fits(load_u32(head), load_u32(head + 4)))
		return false;
	end = table_end(load_u32(head));
	if (end + 9 <= probe->size)
		return memcmp(head + end, "{\"column_", 9) == 0 ||
		       same_text(probe->extension, "mds");
	if (same_text(probe->extension, "mds"))
		return true;
	for (size_t at = 8; at + 4 <= MIN(end, probe->size); at += 4)
		if (load_u32(head + at) <= load_u32(head + at - 4))
			return false;
	return probe->size < probe->content_size;
}

static int add_columns(struct shard *shard, struct json_object *description)
{
	struct json_object *names = json_tree_member(description, "column_names", json_type_array);
	struct json_object *encodings = json_tree_member(description, "column_encodings",
							 json_type_array);
	struct json_object *sizes = json_tree_member(description, "column_sizes", json_type_array);
	struct json_object *version = json_tree_member(description, "version", json_type_int);
	size_t count = names ? json_object_array_length(names) : 0;

	if (version && json_tree_count(version) != 2)
		return fail(ENOTSUP, "is MDS version %ld; ringfeed reads version 2",
			    json_tree_count(version));
	if (!count || !encodings || !sizes || json_object_array_length(encodings) != count ||
	    json_object_array_length(sizes) != count)
		return fail(EBADMSG, "damaged MDS shard: its description lacks a name, an encoding "
				     "and a size for each column");
	for (size_t i = 0; i < count; i++) {
		const char *name = json_tree_text(json_object_array_get_idx(names, i));
		const char *encoding = json_tree_text(json_object_array_get_idx(encodings, i));
		struct json_object *given = json_object_array_get_idx(sizes, i);
		int64_t size = given ? json_tree_count(given) : 0;
		int err;

		if (!name || !encoding || size < 0 || size > UINT32_MAX)
			return fail(EBADMSG, "damaged MDS shard: column %zu is described wrongly",
				    i);
		err = mds_column_add(shard, name, encoding, (uint32_t)size);
		if (err < 0)
			return err;
	}
	return 0;
}

static int read_description(struct scanner *scanner, struct shard *shard)
{
	scoped_json struct json_object *description = NULL;
	const uint8_t *bytes;
	uint64_t start, end;
	int err;

	if (scanner->file->size < 8)
		return fail(EBADMSG, "is too short to be an MDS shard");
	err = scanner_peek(scanner, 0, 8, &bytes);
	if (err < 0)
		return err;
	shard->count = load_u32(bytes);
	start = table_end(shard->count);
	end = load_u32(bytes + 4);
	if (!description_fits(shard->count, end))
		return fail(EBADMSG,
			    "is not an MDS shard: it has no table of offsets followed by a "
			    "description of at most %s",
			    size_phrase(DESCRIPTION_MAX).text);
	if (end > scanner->file->size)
		return fail(EBADMSG, "is truncated: it ends at offset %lu, before its first record",
			    scanner->file->size);
	err = scanner_peek(scanner, start, end - start, &bytes);
	if (err < 0)
		return err;
	err = json_tree_parse(bytes, end - start, &description);
	if (err < 0)
		return fail_within(err, "the MDS shard's description of its columns is damaged");
	return add_columns(shard, description);
}

static int read_table(struct scanner *scanner, struct shard *shard)
{
	if (vec_resize(&shard->offsets, shard->count + 1) < 0)
		return -ENOMEM;
	for (uint64_t i = 0; i <= shard->count; i++) {
		const uint8_t *entry;
		int err = scanner_peek(scanner, 4 + 4 * i, 4, &entry);

		if (err < 0)
			return err;
		shard->offsets.at[i] = load_u32(entry);
	}
	return 0;
}

/* A wrong entry that is tolerated spoils the records on either side, whose sizes won't add up. */
static int check_order(struct scanner *scanner, struct shard *shard)
{
	uint64_t *offsets = shard->offsets.at;

	for (uint64_t i = 1; i <= shard->count; i++) {
		uint64_t next = i < shard->count ? offsets[i + 1] : UINT32_MAX;

		if (offsets[i] >= offsets[i - 1] && (offsets[i] <= next || next < offsets[i - 1]))
			continue;
		if (scanner->tolerance == TOLERATE_NOTHING || i == shard->count)
			return fail(
				EBADMSG,
				"damaged MDS shard: the offset of record %lu, %lu, is out of order",
				i, offsets[i]);
		offsets[i] = offsets[i - 1];
		scanner_note_damage(scanner, offsets[i], MAX(offsets[i], next));
	}
	return 0;
}

static int check_end(struct scanner *scanner, struct shard *shard)
{
	uint64_t *offsets = shard->offsets.at;
	uint64_t size = scanner->file->size;
	uint64_t end = offsets[shard->count];
	uint64_t last = shard->count;

	if (end == size)
		return 0;
	if (scanner->tolerance != TOLERATE_LOSS || !shard->count)
		return fail(EBADMSG, "%s: its records end at offset %lu, but it has %lu bytes",
			    end > size ? "is truncated" : "has more than one shard's bytes", end,
			    size);
	while (last > 1 && offsets[last - 1] >= size)
		offsets[last--] = size;
	offsets[last] = size;
	scanner_note_damage(scanner, offsets[last - 1], size);
	return 0;
}

static struct mds_column *columns_of(const struct shard *shard, size_t *count)
{
	*count = shard->notes.count / sizeof(struct mds_column);
	return (struct mds_column *)shard->notes.at;
}

static uint64_t take_size(const struct mds_column *column, const uint8_t **sizes)
{
	if (column->size)
		return column->size;
	*sizes += 4;
	return load_u32(*sizes - 4);
}

/* Where a record's first value starts, once its sizes are known to add up. */
static int check_sizes(const struct shard *shard, const uint8_t *data, uint64_t size,
		       uint64_t *start)
{
	size_t count;
	const struct mds_column *columns = columns_of(shard, &count);
	uint64_t total = (uint64_t)shard->variant * 4;

	if (size < total)
		return fail(EBADMSG, "its %lu bytes cannot hold the sizes of its columns", size);
	*start = total;
	for (size_t i = 0; i < count; i++)
		total += take_size(&columns[i], &data);
	if (total != size)
		return fail(EBADMSG, "its columns add up to %lu bytes, but it has %lu", total,
			    size);
	return 0;
}

/* Gives each untyped column the type in this record. Returns how many are still without. */
static int learn_types(struct scanner *scanner, struct shard *shard, uint64_t record)
{
	size_t count;
	const struct mds_column *columns = columns_of(shard, &count);
	uint64_t size = shard->offsets.at[record + 1] - shard->offsets.at[record];
	const uint8_t *data, *sizes;
	int untyped = 0;
	uint64_t at;
	int err;

	if (size > RECORD_MAX)
		return 1;
	err = scanner_peek(scanner, shard->offsets.at[record], size, &data);
	if (err < 0)
		return err;
	if (check_sizes(shard, data, size, &at) < 0)
		return 1;
	sizes = data;
	for (size_t i = 0; i < count; i++) {
		struct field *field = &shard->fields.at[columns[i].field];

		size = take_size(&columns[i], &sizes);
		if (field->untyped && size && mds_array_dtype(data[at], &field->dtype))
			field->untyped = false;
		untyped += field->untyped;
		at += size;
	}
	return untyped;
}

/* The shard's variant is how many of its columns vary in size. */
static int index_mds(struct scanner *scanner, struct shard *shard)
{
	const struct mds_column *columns;
	int untyped = 0;
	size_t count;
	int err = read_description(scanner, shard)
		       ?: read_table(scanner, shard)
		       ?: check_order(scanner, shard)
		       ?: check_end(scanner, shard);

	if (err < 0)
		return err;
	columns = columns_of(shard, &count);
	for (size_t i = 0; i < count; i++) {
		shard->variant += !columns[i].size;
		untyped += columns[i].kind == COLUMN_TYPED_ARRAY;
	}
	for (uint64_t record = 0; untyped > 0 && record < MIN(shard->count, TYPE_TRIES); record++)
		untyped = learn_types(scanner, shard, record);
	return MIN(untyped, 0);
}

static int mds_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	size_t count;
	const struct mds_column *columns = columns_of(shard, &count);
	const uint8_t *sizes = record.data;
	uint64_t at = 0;
	int err = check_sizes(shard, record.data, record.size, &at);

	for (size_t i = 0; err == 0 && i < count; i++) {
		uint64_t size = take_size(&columns[i], &sizes);

		err = mds_column_put(shard, &columns[i], record.data + at, size, sink);
		at += size;
	}
	return err;
}

static bool mds_can_parse(const struct shard *shard)
{
	size_t count, varying = 0;
	const struct mds_column *columns = columns_of(shard, &count);

	for (size_t i = 0; i < count; i++) {
		if (!mds_column_is_sound(shard, &columns[i]))
			return false;
		varying += !columns[i].size;
	}
	return varying == shard->variant;
}

const struct format_ops format_mds = {
	.name = "mds",
	.probe = mds_probe,
	.index = index_mds,
	.parse = mds_parse,
	.can_parse = mds_can_parse,
};
