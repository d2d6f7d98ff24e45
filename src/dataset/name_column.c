#include "dataset/name_column.h"

#include "base/cleanup.h"
#include "format/columnar/groups.h"
#include "format/file_kind.h"

struct reading {
	struct sink sink;
	const struct table *table;
	const char *extension; /* of the files that are wanted */
	struct name_columns *columns;
	uint64_t row;
	string_vec first_row; /* by field, until the columns are chosen */
	byte_vec record;
};

static void reading_free(struct reading *reading)
{
	sink_free(&reading->sink);
	strings_free(&reading->first_row);
	vec_free(&reading->record);
}

void name_columns_free(struct name_columns *columns)
{
	for (size_t i = 0; i < columns->count; i++)
		names_free(&columns->at[i].names);
}

static bool has_extension(const struct reading *reading, const char *name)
{
	return has_sample_extension(name) ||
	       (*reading->extension && text_ends_with(name, reading->extension));
}

static int find_field(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	long found = fields_find(&((struct reading *)sink)->table->fields, name, length, 0);

	*field = found < 0 ? NOT_WANTED : (uint32_t)found;
	return 0;
}

/* One with no extension gets a dot, so that none of it is taken for one. */
static void spell(const struct reading *reading, const struct value *value, char name[PATH_MAX])
{
	size_t size = MIN(value->size, PATH_MAX - 2);

	memcpy(name, value->data, size);
	name[size] = '\0';
	if (!has_extension(reading, name))
		text_append(name, PATH_MAX, ".");
}

static int put_first(struct sink *sink, uint32_t field, const struct value *value)
{
	struct reading *reading = (struct reading *)sink;
	char name[PATH_MAX];

	if (value->dtype != RF_TEXT || !value->size)
		return 0;
	spell(reading, value, name);
	free(reading->first_row.at[field]);
	reading->first_row.at[field] = strdup(name);
	return reading->first_row.at[field] ? 0 : fail_no_memory();
}

static int put_name(struct sink *sink, uint32_t field, const struct value *value)
{
	struct reading *reading = (struct reading *)sink;
	char name[PATH_MAX];

	for (size_t i = 0; value->dtype == RF_TEXT && value->size && i < reading->columns->count;
	     i++) {
		struct name_column *column = &reading->columns->at[i];
		const char *rest = name;
		uint64_t number;

		if (column->field != field || column->names.starts.count != reading->row)
			continue;
		spell(reading, value, name);
		column->counts_rows &= (*name != '0' || !reading->row) &&
				       text_take_number(&rest, &number) && number == reading->row &&
				       same_text(rest, ".");
		return names_add(&column->names, NULL, name);
	}
	return 0;
}

/* A damaged row is an error when it is read, where on_error applies. Here it has no name. */
static int read_rows(struct reading *reading, const struct shard *shard, uint64_t count,
		     struct file file)
{
	struct heartbeat heartbeat = { 0 };
	scoped(scanner_free) struct scanner scanner = { .file = &file,
							.heartbeat = &heartbeat,
							.fd = file_reopen(&file, 0) };
	int err = scanner.fd < 0 ? fail(-scanner.fd, "%s", strerror(-scanner.fd)) : 0;

	for (uint64_t i = 0; err == 0 && i < count; i++) {
		uint64_t offset = shard_offset(shard, i);
		uint64_t size = shard_offset(shard, i + 1) - offset;
		const uint8_t *bytes;

		reading->row = shard->first + i;
		reading->record.count = 0;
		if (shard_is_grouped(shard))
			err = groups_read_record(&scanner, shard, i, &reading->record);
		else if ((err = scanner_peek(&scanner, shard->base + offset, size, &bytes)) == 0)
			err = bytes_append(&reading->record, bytes, size);
		if (err < 0 || (err = bytes_append(&reading->record, "", 1)) < 0)
			break;
		err = shard->format->parse(
			shard, (struct record){ reading->record.at, reading->record.count - 1, i },
			&reading->sink);
		err = err == -EBADMSG ? 0 : err;
	}
	return err < 0 ? fail_within(err, "%s", shard->path) : 0;
}

static int add_stem(string_vec *stems, const char *path)
{
	size_t length;
	const char *stem = name_stem(path, &length);

	return strings_add(stems, "%.*s", (int)length, stem);
}

static long search_stem(const string_vec *stems, const char *path)
{
	char text[PATH_MAX];
	size_t length;
	const char *stem = name_stem(path, &length);

	length = MIN(length, sizeof(text) - 1);
	memcpy(text, stem, length);
	text[length] = '\0';
	return strings_search(stems, text);
}

static int choose_columns(struct reading *reading, const struct names *wanted)
{
	scoped(strings_free) string_vec stems = { 0 };
	scoped_free bool *is_wanted = calloc(reading->first_row.count + 1, sizeof(bool));
	struct name_columns *columns = reading->columns;

	if (!is_wanted)
		return fail_no_memory();
	vec_each (value, &reading->first_row)
		if (add_stem(&stems, *value) < 0)
			return -ENOMEM;
	strings_sort_unique(&stems);
	for (size_t i = 0; i < wanted->starts.count; i++)
		is_wanted[search_stem(&stems, names_at(wanted, i)) + 1] = true;
	for (int bare = 0; bare < 2 && !columns->count; bare++) {
		for (uint32_t i = 0; i < reading->first_row.count; i++) {
			const char *value = reading->first_row.at[i];

			if (*value && has_extension(reading, value) != bare &&
			    is_wanted[search_stem(&stems, value) + 1] &&
			    columns->count < MAX_NAME_COLUMNS)
				columns->at[columns->count++] = (struct name_column){ i, true };
		}
	}
	return 0;
}

int name_columns_read(struct name_columns *columns, const struct table *table,
		      const file_vec *files, const struct names *wanted,
		      const struct opener *opener)
{
	size_t length;
	const char *stem = name_stem(names_at(wanted, 0), &length);
	scoped(reading_free) struct reading reading = {
		{ put_first, find_field }, table, stem + length, columns
	};
	const struct shard *first = table->shards.at;
	int err = 0;

	for (size_t i = 0; err == 0 && i < table->fields.count; i++)
		err = strings_add(&reading.first_row, "%s", "");
	if (err < 0 || (err = read_rows(&reading, first, 1, files->at[first->file])) < 0 ||
	    (err = choose_columns(&reading, wanted)) < 0)
		return err;
	reading.sink.put = put_name;
	for (size_t i = 0; err == 0 && columns->count && i < table->shards.count; i++) {
		opener_heartbeat(opener, first[i].path);
		err = read_rows(&reading, &first[i], first[i].count, files->at[first[i].file]);
	}
	return err;
}
