#include "dataset/dataset.h"

#include "format/file_list.h"
#include "format/words.h"

void dataset_close(struct dataset *dataset)
{
	vec_each (table, &dataset->tables)
		table_free(table);
	vec_each (file, &dataset->files)
		file_free(file);
	vec_free(&dataset->tables);
	vec_free(&dataset->files);
	vec_free(&dataset->columns);
	vec_free(&dataset->lengths);
	catalog_close(&dataset->catalog);
	remote_close(&dataset->remote);
}

bool dataset_wants_table(const struct dataset *dataset, uint32_t table)
{
	vec_each (column, &dataset->columns)
		if (column->table == table)
			return true;
	return false;
}

const string_vec *dataset_classes(const struct dataset *dataset)
{
	const string_vec *first = NULL;

	vec_each (table, &dataset->tables) {
		if (table->classes.count && part_is_leaf(table->part) &&
		    is_one_of(part_text(table->part), WORDS("label", "labels")))
			return &table->classes;
		first = !first && table->classes.count ? &table->classes : first;
	}
	return first;
}

const struct table *dataset_named_files(const struct dataset *dataset)
{
	vec_each (table, &dataset->tables)
		if (part_is_files(table->part))
			return table;
	return NULL;
}

static struct sample_path path_in(const struct dataset *dataset, const struct shard *shard,
				  uint64_t sample)
{
	const char *name = shard_lists_files(shard) ? sample_file_name(shard, sample - shard->first)
						    : shard->path;
	const char *folder = dataset->files.at[shard->file].path;

	if (!shard_lists_files(shard) || is_absolute(name))
		return (struct sample_path){ { "", "", name } };
	return (struct sample_path){ { folder, text_ends_with(folder, "/") ? "" : "/", name } };
}

struct sample_path dataset_path(const struct dataset *dataset, uint64_t sample)
{
	return path_in(dataset,
		       table_shard(dataset_named_files(dataset) ?: dataset->tables.at, sample),
		       sample);
}

void dataset_describe(const struct dataset *dataset, int64_t sample, uint32_t file, char *text,
		      size_t size)
{
	const struct shard *shard;
	uint64_t record;

	if ((uint64_t)sample >= dataset->samples) {
		snprintf(text, size, sample < 0 ? "no sample" : "sample %ld", sample);
		return;
	}
	shard = table_shard(dataset->tables.at, (uint64_t)sample);
	vec_each (table, &dataset->tables)
		if (table_shard(table, (uint64_t)sample)->file == file)
			shard = table_shard(table, (uint64_t)sample);
	record = (uint64_t)sample - shard->first;
	if (shard_lists_files(shard)) {
		struct sample_path path = path_in(dataset, shard, (uint64_t)sample);

		snprintf(text, size, "sample %ld (%s%s%s)", sample, path.parts[0], path.parts[1],
			 path.parts[2]);
		return;
	}
	if (shard->format->columnar) {
		snprintf(text, size, "sample %ld (%s, row %lu)", sample, shard->path, record);
		return;
	}
	snprintf(text, size, "sample %ld (%s, record %lu at offset %lu)", sample, shard->path,
		 record, shard_offset(shard, record));
}
