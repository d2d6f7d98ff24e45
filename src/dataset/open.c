#include "dataset/open.h"

#include "base/cleanup.h"
#include "base/options.h"
#include "dataset/chunking.h"
#include "dataset/classes.h"
#include "dataset/columns.h"
#include "dataset/leaves.h"
#include "dataset/lengths.h"
#include "dataset/pairing.h"
#include "dataset/table_checks.h"
#include "dataset/tar_seams.h"
#include "format/cached_copy.h"
#include "format/file_list.h"
#include "format/unpack.h"
#include "format/windows.h"
#include "remote/namespace.h"

/* A file's parts come in the same order as the last one's, so the search starts after `last`. */
static struct table *find_or_add_table(struct dataset *dataset, const char *name, const char *part,
				       size_t last)
{
	struct table table = { .part = part };

	for (size_t i = 1; i <= dataset->tables.count; i++) {
		struct table *existing = &dataset->tables.at[(last + i) % dataset->tables.count];

		if (same_text(existing->name, name) && same_part(existing->part, part))
			return existing;
	}
	snprintf(table.name, sizeof(table.name), "%s", name);
	return vec_push(&dataset->tables, table) < 0
		       ? NULL
		       : &dataset->tables.at[dataset->tables.count - 1];
}

/* Cached copies that were given no descriptor of their own are all in the first file. */
static int add_shared_copy(struct dataset *dataset)
{
	struct cache *cache = &dataset->catalog.cache;
	struct file file = { .size = cache->shared_size, .copy_fd = cache->shared_fd };

	if (cache->shared_fd < 0)
		return 0;
	file.path = strdup("the unpacked files");
	if (!file.path || vec_push(&dataset->files, file) < 0) {
		free(file.path);
		return fail_no_memory();
	}
	take_fd(&cache->shared_fd);
	return 0;
}

/* A file-per-sample shard is read through its folder, which its neighbours may share. */
static int add_file_list(struct dataset *dataset, struct entry *entry,
			 const struct rf_options *options)
{
	struct file folder = { .copy_fd = -1, .is_folder = true };
	const file_vec *files = &dataset->files;
	int err = file_list_check(&entry->shard);

	if (err < 0 ||
	    (err = file_list_root(&entry->file, entry->shard.format, options, &folder.path)) < 0)
		return err;
	folder.remote = is_url(folder.path) ? dataset->remote : NULL;
	if ((files->count && files->at[files->count - 1].is_folder &&
	     same_text(files->at[files->count - 1].path, folder.path)) ||
	    (err = vec_push(&dataset->files, folder)) < 0)
		file_free(&folder);
	close_fd(&entry->file.copy_fd);
	entry->shard.path = entry->file.path;
	entry->shard.file = (uint32_t)files->count - 1;
	entry->shard.store = store_of(&folder);
	dataset->bytes += file_list_header(&entry->shard)->bytes;
	dataset->file_count += entry->shard.count;
	return err;
}

/* Of a columnar file, only the leaves that lie in place are ever read. */
static int add_leaf_in_place(struct dataset *dataset, struct table *table, struct entry *entry,
			     uint32_t whole)
{
	struct file *file = &dataset->files.at[whole];

	if (file_identity_verify(file->path, &file->identity, &entry->file.identity) < 0)
		return -ESTALE;
	file->size = file->identity.size;
	entry->shard.file = whole;
	return entry->shard.count ? table_add(table, &entry->shard) : 0;
}

/* `whole` is the number of the last file that isn't a part. */
static int add_entry(struct dataset *dataset, struct table *table, struct entry *entry,
		     uint32_t *whole, const struct rf_options *options)
{
	struct shard *shard = &entry->shard;

	if (shard_lists_files(shard)) {
		int err = add_file_list(dataset, entry, options);

		return err < 0 || !shard->count ? err : table_add(table, shard);
	}
	shard->path = entry->file.path;
	shard->stored_size = entry->file.identity.size;
	shard->is_compressed = was_unpacked(&entry->validators.rewritings, false);
	if (shard_is_grouped(shard))
		entry->file.content = ITEM_ROWS;
	shard->store = store_of(&entry->file);
	shard->length = shard->stride;
	if (entry->part && !entry->file.remote && !file_has_copy(&entry->file) &&
	    shard->file != SHARED_COPY)
		return add_leaf_in_place(dataset, table, entry, *whole);
	if (!entry->part && shard->format->columnar) {
		entry->file.size = 0;
		entry->file.is_partly_wanted = options->fields;
	}
	if (options->seq_len != RF_NONE && !options->packing)
		table->has_windows |= windows_cut(shard, options);
	shard->file = shard->file == SHARED_COPY ? 0 : (uint32_t)dataset->files.count;
	if (vec_push(&dataset->files, entry->file) < 0)
		return -ENOMEM;
	if (!entry->part) {
		*whole = (uint32_t)dataset->files.count - 1;
		dataset->bytes += entry->file.identity.size;
		dataset->file_count++;
	}
	entry->file = (struct file){ .copy_fd = -1 };
	return shard->count ? table_add(table, shard) : 0;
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
			return fail(
				ENODATA, "%s: it holds no samples%s", first_path_of(sources, table),
				table->has_windows ? ", since no file has more tokens than seq_len"
						   : "");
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

/* An option that did nothing would leave the user believing that it had. */
static int check_options_apply(const struct dataset *dataset, const struct rf_options *options)
{
	bool has_windows = false;

	vec_each (table, &dataset->tables)
		has_windows |= table->has_windows;
	if (options->seq_len != RF_NONE && !has_windows && !options->packing)
		return fail(EINVAL, "seq_len is set, but no source is a stream of tokens (packing "
				    "fills rows from documents)");
	if (options->stride != RF_AUTO && !has_windows)
		return fail(EINVAL, "stride is set, but seq_len isn't");
	if (named_options(options)->label_field && !dataset_named_files(dataset))
		return fail(EINVAL, "label_field is set, but files isn't");
	if (options->classes && !dataset_classes(dataset))
		return fail(EINVAL,
			    "classes is set, but no source is an image folder or names classes");
	return 0;
}

/* Under a check, a file is left out with all of its parts if any of them cannot be opened. */
static bool is_whole_open(const struct catalog *catalog, const source_vec *sources, size_t first)
{
	for (size_t i = first; i < sources->count && (i == first || sources->at[i].part); i++)
		if (!catalog->entries.at[i].is_open)
			return false;
	return true;
}

static int add_entries(struct dataset *dataset, const source_vec *sources,
		       const struct opener *opener)
{
	int err = add_shared_copy(dataset);
	bool is_open = false;
	uint32_t whole = 0;

	for (size_t i = 0, last = 0; err == 0 && i < sources->count; i++) {
		const struct source *source = &sources->at[i];
		struct entry *entry = &dataset->catalog.entries.at[i];
		struct table *table;

		is_open = source->part ? is_open : is_whole_open(&dataset->catalog, sources, i);
		if (source->part && !is_open)
			continue;
		if (!(table = find_or_add_table(dataset, source->name, entry->part, last)))
			return -ENOMEM;
		last = (size_t)(table - dataset->tables.at);
		table->sources += !table->sources || table->last_spec != source->spec;
		table->last_spec = source->spec;
		entry->shard.source = table->sources - 1;
		table->is_listed |= source->is_listed;
		err = is_open ? add_entry(dataset, table, entry, &whole, opener->options) : 0;
		if (err < 0 && source->part)
			return fail_within(err, "%s", source->path);
		if (err < 0) {
			err = opener_pass_over(opener, fail_within(err, "%s", source->path));
			is_open = false;
		}
	}
	return err;
}

static int open_tables(struct dataset *dataset, source_vec *sources, const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	int err = options->format
			  ? format_by_name(options->format, &(const struct format_ops *){ NULL })
			  : 0;

	if (!sources->count)
		return fail(EINVAL, "no source was given");
	if (err == 0)
		err = catalog_open(&dataset->catalog, sources, opener);
	if (err < 0)
		return err;
	dataset->digest = digest_of(&dataset->catalog, opener);
	err = add_entries(dataset, sources, opener);
	if (err == 0 && (err = tables_check(&dataset->tables, options)) < 0)
		err = opener_pass_over(opener, err);
	for (size_t i = 0; err == 0 && i < dataset->tables.count; i++)
		err = classes_number(&dataset->tables.at[i], opener, &dataset->catalog.cache);
	for (size_t i = 0; err == 0 && !opener->on_damage && i < dataset->tables.count; i++)
		err = tar_check_seams(&dataset->tables.at[i], &dataset->files, opener);
	if (err == 0 && !opener->on_damage)
		err = pair_tables(&dataset->tables, &dataset->files, opener);
	if (err == 0)
		err = check_lengths(dataset, sources) ?: leaves_check(&dataset->tables, options);
	if (err == 0 && !opener->on_damage)
		err = check_options_apply(dataset, options);
	if (err == 0)
		err = lengths_gather(&dataset->tables, options, &dataset->lengths,
				     &dataset->measured);
	return err < 0 ? err : columns_choose(dataset, opener);
}

int dataset_open(struct dataset *dataset, source_vec *sources, const struct opener *opener)
{
	within_opener(opener);
	int err;

	*dataset = (struct dataset){
		.remote = opener->remote ? remote_share(opener->remote) : NULL,
		.decimal_mark = opener->options->decimal == RF_DECIMAL_COMMA ? ',' : '.',
	};
	err = open_tables(dataset, sources, opener);
	remote_forget_listings();
	vec_each (file, &dataset->files)
		dataset->is_remote |= file->remote != NULL;
	if ((err = remote_check(opener->remote) ?: err) < 0 || !dataset->is_remote)
		return err;
	return chunking_cut_ranges(dataset, opener->options, NULL, 0);
}

int dataset_open_specs(struct dataset *dataset, const char *const *specs, size_t count,
		       const struct opener *outer)
{
	scoped(sources_free) source_vec sources = { 0 };
	scoped(remote_close) struct remote *own = NULL;
	struct opener opener = *outer;
	int err = opener.remote ? 0 : remote_open(opener.options, &own);

	*dataset = (struct dataset){ 0 };
	opener.remote = opener.remote ?: own;
	return err ?: sources_resolve(&sources, specs, count, &opener)
		       ?: dataset_open(dataset, &sources, &opener);
}
