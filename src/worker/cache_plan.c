#include "worker/cache_plan.h"

#include "base/os/host.h"
#include "cache/range.h"
#include "cache/space.h"
#include "dataset/chunking.h"
#include "format/file_list.h"

#define MARGIN 1.25
#define MAX_EXTRA_AHEAD (256 * MIB)

/* One table's ranges. */
struct sizes {
	double total;
	double usual; /* of the range that a byte is in, on average */
};

static struct sizes measure_table(const struct dataset *dataset, const struct table *table)
{
	double total = 0, squares = 0;

	vec_each (shard, &table->shards) {
		const struct file *file = &dataset->files.at[shard->file];

		if (file_is_fetched(file) && file->is_folder)
			total += (double)(file_list_header(shard)->bytes + shard->count * 4 * KIB);
		vec_each (range, &file->ranges) {
			double size = (double)range_footprint(file_range_size(range));

			total += size;
			squares += size * size;
		}
	}
	return (struct sizes){ total, total > 0 ? squares / total : 0 };
}

/* How many of a table's ranges the node is in the middle of at a time. */
static double ranges_in_use(const struct dataset *dataset, const struct order *order,
			    const struct sizes *sizes, double ranks)
{
	const struct sequence *sequence = &order->sequence;
	double sources = (double)MAX(sequence->mixture.count, 2) - 1;

	if (!sequence->shuffle)
		return 2 * sources;
	if (sequence->block)
		return ranks * WINDOW_BLOCKS *
		       (1 + (double)sequence->block * sizes->total / (double)dataset->samples /
				    MAX(sizes->usual, 1));
	/* A chunk may be several row groups. */
	if (sequence_is_chunked(sequence) && !samples_are_chunks(dataset))
		return ((double)sequence->chunked.lanes.count * ranks / (double)order->world +
			sources * (order->world > 1)) *
		       MAX(sizes->total / (double)(sequence->chunked.chunks.count - 1) /
				   MAX(sizes->usual, 1),
			   1);
	return sizes->total;
}

/* Indexes and copies that stay for as long as the dataset is open. */
static double fixed_part(const struct dataset *dataset, const struct rf_options *options)
{
	uint64_t bytes = 0;

	vec_each (file, &dataset->files)
		bytes += file->copy_path ? range_footprint(file->size) : 0;
	vec_each (table, &dataset->tables)
		vec_each (shard, &table->shards)
			if (!options->index && !shard_lists_files(shard))
				bytes += range_footprint(
					shard->offsets.count * 8 + shard->notes.count +
					shard->lengths.count * 4 +
					shard->groups.count * sizeof(struct row_group));
	return (double)bytes;
}

static const char *other_remedy(const struct dataset *dataset, const struct order *order)
{
	if (sequence_is_chunked(&order->sequence) && !samples_are_chunks(dataset))
		return order_has_windows(order) ? ", or lower window or shuffle_window"
						: ", or lower shuffle_window or batch_size";
	if (order->sequence.shuffle && !samples_are_chunks(dataset))
		return ", or shuffle with shuffle_mode=chunked";
	return order_has_windows(order) ? ", or lower window" : ", or lower batch_size";
}

static int refuse(const struct cache *cache, double least, const char *remedy)
{
	uint64_t mebibytes = divide_up((uint64_t)least, MIB);

	if (!*cache->folder || access(cache->folder, W_OK) < 0)
		return fail(EINVAL,
			    "URLs are read through the cache, and this order needs %lu MiB of it, "
			    "but %s%s; set cache_dir",
			    mebibytes, cache->folder,
			    *cache->folder ? " cannot be written" : "HOME isn't set");
	return fail(EINVAL,
		    "the cache is too small: this order needs %lu MiB, and cache_size is %s%s; set "
		    "cache_size=%luM or more%s",
		    mebibytes, size_phrase(cache->limit).text,
		    cache->wanted_size == RF_AUTO ? " (half of the room on the disk of cache_dir)"
						  : "",
		    mebibytes, remedy);
}

static uint64_t find_limit(struct cache *cache)
{
	cache_item_vec items = { 0 };

	cache_make_folder(cache);
	if (cache->wanted_size == RF_AUTO)
		cache_list(cache, &items);
	else
		cache->limit = (uint64_t)cache->wanted_size;
	vec_free(&items);
	return *cache->folder && access(cache->folder, W_OK) == 0 ? cache->limit : 0;
}

int cache_plan_make(struct cache_plan *plan, struct dataset *dataset, const struct order *order,
		    const struct rf_options *options, uint64_t samples_in_a_step)
{
	double ranks = (double)MIN(host_local_ranks(), order->world);
	double samples = (double)samples_in_a_step * ranks, fixed = fixed_part(dataset, options);
	double room = (double)range_space_share(find_limit(&dataset->catalog.cache)) - fixed;
	double in_use = 0, needed = 0;

	/* Regrouped rows may come from anywhere in their window. */
	if (order_has_windows(order))
		samples += (double)order->window * (sequence_is_chunked(&order->sequence)
							    ? ranks / (double)order->world
							    : 1);
	for (uint32_t i = 0; i < dataset->tables.count; i++) {
		struct sizes sizes = measure_table(dataset, &dataset->tables.at[i]);
		double bytes = ranges_in_use(dataset, order, &sizes, ranks) * sizes.usual +
			       samples * sizes.total / (double)order->sequence.size;

		if (!dataset_wants_table(dataset, i))
			continue;
		in_use += MIN(bytes, sizes.total);
		needed += MIN(bytes * MARGIN, sizes.total);
	}
	if (needed > room)
		return refuse(&dataset->catalog.cache, (needed + fixed) * 16 / 15 + 1,
			      other_remedy(dataset, order));
	/* What is left lets another loader share the cache, and keeps ranges for the next epoch. */
	plan->in_use = (uint64_t)(in_use / ranks);
	plan->budget = (uint64_t)(MIN(room * 15 / 16,
				      2 * needed + MIN((double)MAX_EXTRA_AHEAD * ranks, room / 4)) /
				  ranks);
	return 0;
}
