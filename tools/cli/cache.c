#include "cache/space.h"
#include "cli/command.h"
#include "cli/output.h"
#include "format/copies.h"
#include "io/listing.h"

#define COPIES_SHOWN 10

static const char *folder, *size;

struct total {
	uint64_t files, bytes;
};

static void count(struct total *total, const struct cache_item *item)
{
	total->files += item->size > 0;
	total->bytes += item->size;
}

static void print_total(const char *what, struct total total)
{
	printf("%-10s%s in %lu file%s\n", what, size_phrase(total.bytes).text, total.files,
	       total.files == 1 ? "" : "s");
}

static int compare_sizes(const void *left, const void *right)
{
	const struct cache_item *a = left, *b = right;

	return (a->size < b->size) - (a->size > b->size);
}

static void show(const struct cache *cache, cache_item_vec *items)
{
	struct total indexes = { 0 }, copies = { 0 }, hints = { 0 }, ranges = { 0 }, held = { 0 };
	size_t shown = 0;

	vec_each (item, items) {
		count(text_ends_with(item->name, ".data")    ? &copies
		      : text_ends_with(item->name, ".hints") ? &hints
		      : cache_item_is_range(item)	     ? &ranges
							     : &indexes,
		      item);
		if (cache_item_is_held(cache, item))
			count(&held, item);
	}
	print_line("%-10s%s", "folder", cache->folder);
	if (cache->limit)
		printf("%-10s%s, %s\n", "limit", size_phrase(cache->limit).text,
		       size ? "as given here" : "for a loader that sets no cache_size");
	print_total("indexes", indexes);
	print_total("unpacked", copies);
	print_total("hints", hints);
	print_total("fetched", ranges);
	print_total("in use", held);
	if (copies.files)
		qsort(items->at, items->count, sizeof(*items->at), compare_sizes);
	vec_each (item, items) {
		char source[PATH_MAX];

		if (shown < COPIES_SHOWN && text_ends_with(item->name, ".data") &&
		    copies_read_source(path_join(cache->folder, item->name).text, source)) {
			printf(shown++ ? "" : "\nThe largest are of:\n");
			print_line("%10s  %s", size_phrase(item->size).text, source);
		}
	}
}

static void clear(struct cache *cache, const cache_item_vec *items)
{
	struct total removed = { 0 }, kept = { 0 };

	/* A lock or a draft is another job's at work, as like as not. Trimming takes old ones. */
	vec_each (item, items)
		if (item->size || text_ends_with(item->name, ".digest"))
			count(cache_evict(cache, item) ? &removed : &kept, item);
	cache_trim(cache);
	print_total("removed", removed);
	print_total("kept", kept);
}

static int run_cache(const struct invocation *invocation)
{
	const char *action = invocation->operands.count ? invocation->operands.at[0] : "";
	cache_item_vec items = { 0 };
	struct rf_options options;
	struct cache cache;
	int err;

	if (invocation->operands.count > 1 ||
	    (*action && !same_text(action, "clear") && !same_text(action, "trim")))
		return report_misuse("cache takes clear, trim or nothing");
	rf_options_init(&options);
	if ((folder && rf_options_set(&options, "cache_dir", folder) < 0) ||
	    (size && rf_options_set(&options, "cache_size", size) < 0))
		return report_misuse(rf_last_error());
	cache_init(&cache, &options);
	if (same_text(action, "trim"))
		cache_trim(&cache);
	err = *cache.folder
		      ? cache_list(&cache, &items)
		      : fail(ENOENT, "HOME isn't set, so there is no cache; give --cache-dir");
	if (err == 0 && same_text(action, "clear"))
		clear(&cache, &items);
	else if (err == 0)
		show(&cache, &items);
	vec_free(&items);
	cache_free(&cache);
	return err < 0 ? report_failure() : EXIT_SUCCESS;
}

const struct command command_cache = {
	.name = "cache",
	.operands = "[ACTION]",
	.summary =
		"Show the cache. With the ACTION clear, empty it, or with trim, evict to its size",
	.flags =
		(const struct flag[]){
			{ "cache_dir", FLAG_PATH, (void *)&folder,
			  "the cache, if not the default" },
			{ "cache_size", FLAG_TEXT, (void *)&size,
			  "the size to trim to, such as 20G" },
			{ 0 },
		},
	.needs_no_operand = true,
	.run = run_cache,
};
