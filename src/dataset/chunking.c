#include "dataset/chunking.h"

#include "base/cleanup.h"
#include "base/options.h"

/* These decide the order that a seed gives, so none may change. */
#define WINDOWS_IN_THE_DATA 32
#define MIN_WINDOW MIB
#define MAX_WINDOW (4 * GIB)
#define CHUNKS_IN_A_WINDOW 64
#define MIN_CHUNK (16 * KIB)
#define MAX_CHUNK (4 * MIB)

/* These decide only what is fetched together. */
#define MAX_RANGE (16 * MIB)
#define MAX_GAP (64 * KIB)
#define RANGE_BESIDE_FILES MIB

typedef unsigned __int128 wide;

uint64_t shuffle_window_of(const struct dataset *dataset, const struct rf_options *options)
{
	int64_t window = named_options(options)->shuffle_window;

	return window == RF_AUTO
		       ? CLAMP(dataset->bytes / WINDOWS_IN_THE_DATA, MIN_WINDOW, MAX_WINDOW)
		       : (uint64_t)window;
}

bool samples_are_chunks(const struct dataset *dataset)
{
	const struct table *first = dataset->tables.at;

	return shard_lists_files(first->shards.at) ||
	       (dataset_named_files(dataset) && !first->shards.at->groups.count);
}

static int add_shard(const struct shard *shard, uint64_t usual, offset_vec *ends)
{
	uint64_t chunks = shard->is_compressed ? 1 : divide_up(shard->count, usual), start = 0;
	int err = 0;

	vec_each (group, &shard->groups) {
		if (group->first_row - start < usual)
			continue;
		start = group->first_row;
		if (vec_push(ends, shard->first + start) < 0)
			return -ENOMEM;
	}
	for (uint64_t i = 1; err == 0 && !shard->groups.count && i < chunks; i++)
		err = vec_push(ends, shard->first + (uint64_t)((wide)shard->count * i / chunks));
	return err ?: vec_push(ends, shard->first + shard->count);
}

/* The samples in a chunk of a source that has this share of the data. The nearest power of two. */
static uint64_t usual_count(uint64_t window, uint64_t all_bytes, uint64_t part, uint64_t whole,
			    uint64_t samples)
{
	uint64_t bytes = (uint64_t)((wide)all_bytes * part / MAX(whole, 1));
	uint64_t share = (uint64_t)((wide)window * part / MAX(whole, 1));
	uint64_t size = CLAMP(share / CHUNKS_IN_A_WINDOW, MIN_CHUNK, MAX_CHUNK);
	uint64_t count = (uint64_t)CLAMP((wide)size * samples * 3 / 2 / MAX(bytes, 1), 1,
					 INT64_MAX);

	return (uint64_t)1 << (63 - __builtin_clzll(count));
}

int chunking_find_ends(const struct dataset *dataset, const struct rf_options *options,
		       offset_vec *ends)
{
	const struct table *table = dataset->tables.at;
	const struct shard *end = table->shards.at + table->shards.count;
	uint64_t window = shuffle_window_of(dataset, options), whole = 0;
	int err = 0;

	if (samples_are_chunks(dataset)) {
		for (uint64_t i = 1; err == 0 && i <= dataset->samples; i++)
			err = vec_push(ends, i);
		return err;
	}
	vec_each (shard, &table->shards)
		whole += shard->stored_size;
	for (const struct shard *first = table->shards.at, *next; err == 0 && first < end;) {
		uint64_t part = 0, samples = 0, usual;

		for (next = first;
		     next < end && (!options->weights || next->source == first->source); next++) {
			part += next->stored_size;
			samples += next->count;
		}
		usual = usual_count(window, dataset->bytes, part, whole, samples);
		while (err == 0 && first < next)
			err = add_shard(first++, usual, ends);
	}
	return err;
}

struct cutter {
	const struct table *table;
	const struct shard *shard;
	struct file *file;
	uint64_t most; /* bytes in a range, unless one record is more */
	bool may_join; /* the last range is of the same chunk */
};

static struct extent locate(const struct cutter *cutter, uint64_t sample)
{
	struct extent extent;

	format_locate(cutter->shard, sample - cutter->shard->first, cutter->table->wanted, &extent);
	return extent;
}

/* An extent outside the file is reported when its sample is located. */
static int add_extent(struct cutter *cutter, uint64_t sample, struct extent extent)
{
	struct file *file = cutter->file;
	struct file_range *last = cutter->may_join ? &file->ranges.at[file->ranges.count - 1]
						   : NULL;

	if (!extent.size || !range_fits(extent.offset, extent.size, file->size))
		return 0;
	cutter->may_join = true;
	if (!last || extent.offset - last->offset > last->size + MAX_GAP ||
	    extent.offset + extent.size - last->offset > cutter->most)
		return vec_push(&file->ranges,
				(struct file_range){ sample, extent.offset, extent.size });
	last->size = MAX(last->size, extent.offset + extent.size - last->offset);
	return 0;
}

/* Only a column's records may be out of order, or far apart. */
static int add_run(struct cutter *cutter, uint64_t first, uint64_t end)
{
	struct extent start = locate(cutter, first), last = locate(cutter, end - 1);
	int err = 0;

	start.size = last.offset + last.size - start.offset;
	if (!cutter->shard->format->columnar && start.size <= cutter->most &&
	    range_fits(start.offset, start.size, cutter->file->size))
		return add_extent(cutter, first, start);
	for (; err == 0 && first < end; first++)
		err = add_extent(cutter, first, locate(cutter, first));
	return err;
}

static int cut_by_content(const struct shard *shard, struct file *file)
{
	if (file->content == ITEM_UNPACKED)
		return vec_push(&file->ranges, (struct file_range){ shard->first, 0, file->size });
	vec_each (group, &shard->groups)
		if (vec_push(&file->ranges, (struct file_range){ shard->first + group->first_row,
								 .group = group }) < 0)
			return -ENOMEM;
	return 0;
}

/* With no `ends`, ranges are cut by size alone. */
static int cut_table(struct dataset *dataset, const struct table *table, const offset_vec *ends,
		     const int64_t *subset, size_t subset_size)
{
	const uint64_t *chunk_end = ends->count ? ends->at : &dataset->samples;
	size_t member = 0;
	int err = 0;

	vec_each (shard, &table->shards) {
		struct cutter cutter = { table, shard, &dataset->files.at[shard->file],
					 ends->count ? MAX_RANGE : RANGE_BESIDE_FILES };
		uint64_t shard_end = shard->first + shard->count;

		if (err < 0 || !file_is_fetched(cutter.file) || cutter.file->is_folder)
			continue;
		cutter.file->ranges.count = 0;
		if (cutter.file->content != ITEM_RANGE) {
			err = cut_by_content(shard, cutter.file);
			continue;
		}
		for (uint64_t first = shard->first, end; err == 0 && first < shard_end;
		     first = end) {
			while (ends->count && *chunk_end <= first)
				chunk_end++;
			end = MIN(*chunk_end, shard_end);
			cutter.may_join = false;
			err = subset ? 0 : add_run(&cutter, first, end);
			for (; err == 0 && member < subset_size && (uint64_t)subset[member] < end;
			     member++)
				if ((uint64_t)subset[member] >= first)
					err = add_extent(&cutter, (uint64_t)subset[member],
							 locate(&cutter, (uint64_t)subset[member]));
		}
	}
	return err;
}

int chunking_cut_ranges(struct dataset *dataset, const struct rf_options *options,
			const int64_t *subset, size_t subset_size)
{
	offset_vec ends = { 0 };
	int err = samples_are_chunks(dataset) ? 0 : chunking_find_ends(dataset, options, &ends);

	for (uint32_t i = 0; err == 0 && i < dataset->tables.count; i++)
		if (dataset_wants_table(dataset, i))
			err = cut_table(dataset, &dataset->tables.at[i], &ends, subset,
					subset_size);
	vec_free(&ends);
	return err;
}
