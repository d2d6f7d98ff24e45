#include "format/dataset.h"

#include "base/cleanup.h"
#include "format/gzip.h"

static void fields_free(field_vec *fields)
{
	vec_free(fields);
}

static int peek_head(struct scanner *scanner, const uint8_t **head, size_t *size)
{
	*size = MIN(scanner->file->size, FORMAT_HEAD);
	return *size ? scanner_peek(scanner, 0, *size, head) : fail(ENODATA, "the file is empty");
}

static int identify_format(struct scanner *scanner, const struct format *named,
			   const struct format **format)
{
	const uint8_t *head;
	size_t size;
	int err = peek_head(scanner, &head, &size);

	if (err == 0 && gzip_probe(head, size)) {
		err = gzip_unpack(scanner);
		if (err == 0)
			err = peek_head(scanner, &head, &size);
	}
	if (err < 0)
		return err;
	if (!named)
		return format_detect(head, size, format);
	*format = named;
	/* RecordIO has no file header, so only its first record may be what is damaged. */
	if (named != &format_recordio && !named->probe(head, size))
		return fail(EBADMSG, "not in the %s format: it doesn't begin with that header",
			    named->name);
	return 0;
}

static int merge_fields(struct table *table, field_vec *fields, const char *first_path)
{
	if (!table->shards.count) {
		vec_free(&table->fields);
		table->fields = *fields;
		*fields = (field_vec){ 0 };
		return 0;
	}
	for (size_t i = 0; i < MAX(fields->count, table->fields.count); i++) {
		if (i >= fields->count || i >= table->fields.count)
			return fail(EINVAL, "it has %zu fields, but %s has %zu", fields->count,
				    first_path, table->fields.count);
		if (!field_merge(&table->fields.at[i], &fields->at[i]))
			return fail(EINVAL,
				    "it holds %s as %s, but %s holds %s as %s; to join files as "
				    "fields, give each as NAME=PATH",
				    fields->at[i].name, field_phrase(&fields->at[i]).text,
				    first_path, table->fields.at[i].name,
				    field_phrase(&table->fields.at[i]).text);
	}
	return 0;
}

static int add_shard(struct dataset *dataset, struct table *table, struct scanner *scanner,
		     const struct format *named)
{
	struct shard shard = { .file = (uint32_t)dataset->files.count - 1,
			       .first = table->samples };
	const char *first_path = table->shards.count
					 ? dataset->files.at[table->shards.at[0].file].path
					 : "";
	scoped(fields_free) field_vec fields = { 0 };
	const struct format *format;
	int err = identify_format(scanner, named, &format);

	if (err < 0)
		return err;
	if (table->shards.count && format != table->format)
		return fail(
			EINVAL,
			"it is %s, but %s is %s; to join files as fields, give each as NAME=PATH",
			format->name, first_path, table->format->name);
	table->format = format;
	err = format->open(scanner, &shard, &fields);
	if (err == 0 && shard.count > INT64_MAX - table->samples)
		err = fail(EOVERFLOW, "it takes the dataset past 2^63 samples");
	if (err == 0 && shard.count)
		err = merge_fields(table, &fields, first_path);
	if (err == 0 && shard.count)
		err = vec_push(&table->shards, shard);
	if (err < 0 || !shard.count) {
		free(shard.offsets);
		return err;
	}
	table->samples += shard.count;
	table->has_variants |= shard.variant != 0;
	return 0;
}

static struct table *find_or_add_table(struct dataset *dataset, const char *name)
{
	struct table table = { 0 };

	vec_each (existing, &dataset->tables)
		if (same_text(existing->name, name))
			return existing;
	snprintf(table.name, sizeof(table.name), "%s", name);
	return vec_push(&dataset->tables, table) < 0
		       ? NULL
		       : &dataset->tables.at[dataset->tables.count - 1];
}

static int add_source(struct dataset *dataset, struct source *source, const struct format *named,
		      const struct opener *opener)
{
	scoped(scanner_free) struct scanner scanner = { .fd = -1 };
	struct table *table = find_or_add_table(dataset, source->name);
	struct file *file;
	int err;

	if (!table || vec_push(&dataset->files, (struct file){ .stand_in_fd = -1 }) < 0)
		return -ENOMEM;
	file = &dataset->files.at[dataset->files.count - 1];
	opener_beat(opener, source->path);
	err = file_open(file, source->path);
	if (err < 0)
		return err;
	scanner = scanner_make(opener, file, err);
	err = source->known ? file_identity_verify(file->path, &source->identity, &file->identity)
			    : 0;
	if (err < 0)
		return err;
	source->known = true;
	source->identity = file->identity;
	dataset->bytes += file->identity.size;
	err = add_shard(dataset, table, &scanner, named);
	return err < 0 ? fail_within(err, "%s", file->path) : 0;
}

static const char *first_path_of(const source_vec *sources, const struct table *table)
{
	const struct source *source = sources->at;

	while (!same_text(source->name, table->name))
		source++;
	return source->path;
}

static int check_lengths(struct dataset *dataset, const source_vec *sources)
{
	const struct table *first = dataset->tables.at;

	vec_each (table, &dataset->tables) {
		if (!table->samples)
			return fail(ENODATA, "%s: it holds no samples",
				    first_path_of(sources, table));
		if (table->samples != first->samples)
			return fail(EINVAL,
				    "joined sources differ in length: %s has %lu samples, but %s "
				    "has %lu",
				    first_path_of(sources, first), first->samples,
				    first_path_of(sources, table), table->samples);
		dataset->samples = table->samples;
	}
	return 0;
}

static struct column *find_column(const struct dataset *dataset, const char *name)
{
	vec_each (column, &dataset->columns)
		if (same_text(column->field.name, name))
			return column;
	return NULL;
}

/* NAME=PATH names a lone field NAME, and each of several NAME.field. */
static int add_columns(struct dataset *dataset, uint32_t which)
{
	const struct table *table = &dataset->tables.at[which];

	for (uint32_t value = 0; value < table->fields.count; value++) {
		struct column column = { table->fields.at[value], which, value };

		if (*table->name) {
			snprintf(column.field.name, FIELD_NAME_MAX, "%s", table->name);
			if (table->fields.count > 1)
				text_append(column.field.name, FIELD_NAME_MAX, ".%s",
					    table->fields.at[value].name);
		}
		if (find_column(dataset, column.field.name))
			return fail(EINVAL, "two sources give a field named %s", column.field.name);
		if (vec_push(&dataset->columns, column) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int fail_no_such_field(const struct dataset *dataset, const char *name)
{
	struct suggestion suggestion = { .word = name };
	char names[512] = "";

	vec_each (column, &dataset->columns) {
		text_append(names, sizeof(names), "%s%s", *names ? ", " : "", column->field.name);
		suggestion_offer(&suggestion, column->field.name);
	}
	return fail(EINVAL, "fields: there is no '%s' among %s%s", name, names,
		    suggestion_phrase(&suggestion).text);
}

/* Moves the chosen columns to the front, in the order given, and drops the rest. */
static int select_columns(struct dataset *dataset, const char *list)
{
	scoped_free char *names = strdup(list);
	size_t kept = 0;

	if (!names)
		return fail_no_memory();
	for (char *rest = names; rest;) {
		char *name = strsep(&rest, ",");
		struct column *found;
		struct column column;

		name += strspn(name, " ");
		for (size_t length = strlen(name); length && name[length - 1] == ' ';)
			name[--length] = '\0';
		found = find_column(dataset, name);
		if (!found && !same_text(name, "__index__"))
			return fail_no_such_field(dataset, name);
		if (!found || found < dataset->columns.at + kept)
			continue;
		column = *found;
		*found = dataset->columns.at[kept];
		dataset->columns.at[kept++] = column;
	}
	dataset->columns.count = kept;
	return 0;
}

int dataset_open(struct dataset *dataset, source_vec *sources, const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	const struct format *named = NULL;
	int err = options->format ? format_by_name(options->format, &named) : 0;

	*dataset = (struct dataset){ 0 };
	if (!sources->count)
		return fail(EINVAL, "no source was given");
	for (size_t i = 0; err == 0 && i < sources->count; i++)
		err = add_source(dataset, &sources->at[i], named, opener);
	if (err == 0)
		err = check_lengths(dataset, sources);
	for (uint32_t i = 0; err == 0 && i < dataset->tables.count; i++)
		err = add_columns(dataset, i);
	return err == 0 && options->fields ? select_columns(dataset, options->fields) : err;
}

int dataset_open_specs(struct dataset *dataset, const char *const *specs, size_t count,
		       const struct opener *opener)
{
	scoped(sources_free) source_vec sources = { 0 };
	int err = sources_resolve(&sources, specs, count, opener);

	*dataset = (struct dataset){ 0 };
	return err < 0 ? err : dataset_open(dataset, &sources, opener);
}

void dataset_close(struct dataset *dataset)
{
	vec_each (table, &dataset->tables) {
		vec_each (shard, &table->shards)
			free(shard->offsets);
		vec_free(&table->shards);
		vec_free(&table->fields);
	}
	vec_each (file, &dataset->files)
		file_free(file);
	vec_free(&dataset->tables);
	vec_free(&dataset->files);
	vec_free(&dataset->columns);
}

void dataset_describe(const struct dataset *dataset, int64_t sample, uint32_t file, char *text,
		      size_t size)
{
	const struct shard *shard;
	uint64_t record;

	if ((uint64_t)sample >= dataset->samples) {
		snprintf(text, size, "no sample");
		return;
	}
	shard = table_shard(dataset->tables.at, (uint64_t)sample);
	vec_each (table, &dataset->tables)
		if (table_shard(table, (uint64_t)sample)->file == file)
			shard = table_shard(table, (uint64_t)sample);
	record = (uint64_t)sample - shard->first;
	snprintf(text, size, "sample %ld (%s, record %lu at offset %lu)", sample,
		 dataset->files.at[shard->file].path, record, shard_offset(shard, record));
}
