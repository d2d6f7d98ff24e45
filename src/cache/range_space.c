#include "cache/range_space.h"

#include "base/clock.h"
#include "base/os/host.h"
#include "cache/space.h"

#define MIN_PAUSE (2 * MILLISECOND)

/* A node's fetchers claim at most this share of the cache before they need it. */
#define SHARE_IN_HAND 32

static void claim(struct range_space *space, uint64_t bytes)
{
	space->claimed = bytes;
	claims_set_room(&space->cache->claims, bytes);
}

/* From the end they are evicted. An index stands for a whole scan, so those go last. */
static int compare_worth(const void *left, const void *right)
{
	const struct cache_item *a = left, *b = right;

	return text_ends_with(b->name, ".index") - text_ends_with(a->name, ".index")
		       ?: (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

/* Whoever removes a file inherits its room, so a full cache is seldom listed. */
static uint64_t evict(struct range_space *space, uint64_t bytes)
{
	struct cache *cache = space->cache;
	uint64_t freed = 0;

	while (freed < bytes && cache->evictable.count) {
		const struct cache_item *item = &cache->evictable.at[--cache->evictable.count];

		claims_set_room(&cache->claims, space->claimed + freed + item->size);
		freed += cache_evict_if_unused(cache, item) ? item->size : 0;
	}
	return freed;
}

static void list_evictable(struct cache *cache)
{
	size_t kept = 0;

	cache_list(cache, &cache->evictable);
	vec_each (item, &cache->evictable)
		if (item->size && !item->is_excess &&
		    (item->used_ns < cache->opened_ns || cache_item_is_range(item)))
			cache->evictable.at[kept++] = *item;
	cache->evictable.count = kept;
	if (kept)
		qsort(cache->evictable.at, kept, sizeof(struct cache_item), compare_worth);
}

static void look(struct range_space *space, uint64_t needed, bool may_evict)
{
	struct cache *cache = space->cache;
	uint64_t began = now_ns(), before = space->claimed, others, limit, room;
	uint64_t in_hand = space->is_full ? 0 : cache->limit / SHARE_IN_HAND / host_local_ranks();

	cache_make_folder(cache);
	claims_open(&cache->claims, cache->folder);
	claim(space, needed + in_hand);
	list_evictable(cache);
	others = cache->used + cache->claimed_by_others;
	limit = range_space_share(cache->limit);
	room = limit - MIN(limit, others);
	space->is_full = room < space->claimed;
	space->in_use = others + space->taken;
	if (room < needed && may_evict && needed <= limit) {
		others -= MIN(others, evict(space, others + needed - limit));
		room = limit - MIN(limit, others);
	}
	claim(space, MAX(MIN(space->claimed, room), MIN(before, space->taken)));
	if (space->claimed < needed)
		space->look_again_at = now_ns() + MAX(10 * (now_ns() - began), MIN_PAUSE);
}

bool range_space_take(struct range_space *space, uint64_t bytes, bool wanted_if_spare)
{
	struct cache *cache = space->cache;
	uint64_t needed;
	bool fits;

	pthread_mutex_lock(&cache->lock);
	needed = space->taken + bytes;
	fits = !wanted_if_spare || !cache->limit || space->in_use + bytes <= cache->limit / 2;
	if (fits && space->claimed < needed && space->is_full && !wanted_if_spare)
		claim(space, space->claimed + evict(space, needed - space->claimed));
	if (fits && space->claimed < needed && *cache->folder && now_ns() >= space->look_again_at)
		look(space, needed, !wanted_if_spare);
	fits &= space->claimed >= needed &&
		(!wanted_if_spare || space->in_use + bytes <= cache->limit / 2);
	space->taken += fits ? bytes : 0;
	space->in_use += fits ? bytes : 0;
	pthread_mutex_unlock(&cache->lock);
	return fits;
}

void range_space_settle(struct range_space *space, uint64_t bytes, bool is_in_folder)
{
	pthread_mutex_lock(&space->cache->lock);
	space->taken -= bytes;
	if (is_in_folder)
		claim(space, space->claimed - bytes);
	else
		space->in_use -= MIN(space->in_use, bytes);
	pthread_mutex_unlock(&space->cache->lock);
}

void range_space_rest(struct range_space *space)
{
	pthread_mutex_lock(&space->cache->lock);
	if (space->claimed > space->taken)
		claim(space, space->taken);
	/* Others may have left by the time that it wants more. */
	space->is_full = false;
	pthread_mutex_unlock(&space->cache->lock);
}
