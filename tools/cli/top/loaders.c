#include "cli/top/loaders.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/output.h"

#define STATS_PAGE_LINK "/memfd:" STATS_PAGE_NAME " (deleted)"

/* A slow loader is judged over several looks, or its rate would flicker between 0 and 1 batch. */
#define ENOUGH_BATCHES 8
#define ENOUGH_TIME (10 * SECOND)

const char *const stage_names[STAGE_COUNT] = { "plan", "slot", "read", "collate", "decode" };

const char *activity_name(uint64_t activity)
{
	static const char *const names[] = {
		[ACTIVITY_ABSENT] = "starting", [ACTIVITY_IDLE] = "idle",
		[ACTIVITY_WORKING] = "working", [ACTIVITY_AWAITING_MEMORY] = "awaiting memory",
		[ACTIVITY_STALLED] = "stalled",
	};

	return names[activity];
}

/* Time away from the loader is the trainer's own, so a tally holds until now. */
static void read_stats_page(struct reading *reading, const struct stats_page *shared)
{
	uint64_t now;

	stats_page_copy(&reading->stats_page, shared);
	now = now_ns();
	reading->tally = stats_page_tally(&reading->stats_page, now);
	reading->tally.at_ns = now;
}

static uint64_t gain(uint64_t since, uint64_t until)
{
	return until - MIN(since, until);
}

#define GAINED(member) gain(since->tally.member, until->tally.member)

static struct recent measure(const struct reading *since, const struct reading *until)
{
	double seconds = to_seconds(MAX(GAINED(at_ns), 1));
	struct waits waits;

	for (size_t i = 0; i < WAIT_BUCKETS; i++)
		waits.counts[i] = gain(since->stats_page.trainer.waits.counts[i],
				       until->stats_page.trainer.waits.counts[i]);
	return (struct recent){
		.seconds = seconds,
		.batches = (double)GAINED(batches),
		.samples_per_s = (double)GAINED(samples) / seconds,
		.bytes_per_s = (double)GAINED(bytes) / seconds,
		.fetched_per_s = (double)GAINED(fetched_bytes) / seconds,
		.batches_per_s = (double)GAINED(batches) / seconds,
		.wait_share = MIN(to_seconds(GAINED(wait_ns)) / seconds, 1),
		.wait_median_ns = waits_quantile(&waits, 0.5),
		.wait_p99_ns = waits_quantile(&waits, 0.99),
		.stage_seconds = { to_seconds(GAINED(plan_ns)), to_seconds(GAINED(slot_ns)),
				   to_seconds(GAINED(read_ns)), to_seconds(GAINED(collate_ns)),
				   to_seconds(GAINED(decode_ns)) },
		.verdict = verdict_between(&until->stats_page, &since->tally, &until->tally),
	};
}

static void update(struct watched_loader *loader)
{
	const struct reading *since = &loader->next_since;
	struct reading *until = &loader->latest;

	read_stats_page(until, loader->shared);
	if (GAINED(batches) >= ENOUGH_BATCHES || GAINED(at_ns) >= ENOUGH_TIME) {
		loader->since = *since;
		loader->next_since = *until;
	}
	loader->recent = measure(&loader->since, until);
}

static int add(struct loaders *loaders, const struct member *trainer, ino_t inode,
	       struct stats_page *shared)
{
	struct watched_loader loader = { inode, shared, .is_held = true, .trainer = *trainer };
	int err;

	read_stats_page(&loader.since, shared);
	loader.next_since = loader.since;
	err = vec_push(&loaders->all, loader);
	if (err < 0)
		stats_page_unmap(shared);
	return err;
}

static int examine_descriptor(struct loaders *loaders, const struct member *holder, int folder,
			      const char *name)
{
	char link[sizeof(STATS_PAGE_LINK) + 1] = "";
	scoped_fd int fd = -1;
	struct stats_page *shared;
	struct stat file;

	if (readlinkat(folder, name, link, sizeof(link) - 1) < 0 ||
	    !same_text(link, STATS_PAGE_LINK))
		return 0;
	/* By now the number may stand for anything else, such as a FIFO. */
	fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &file) < 0)
		return 0;
	vec_each (loader, &loaders->all) {
		if (loader->inode == file.st_ino) {
			loader->is_held |= loader->trainer.pid == holder->pid;
			return 0;
		}
	}
	if (stats_page_map(fd, false, &shared) < 0) {
		loaders->unreadable++;
		return 0;
	}
	if (shared->trainer.pid == holder->own_pid)
		return add(loaders, holder, file.st_ino, shared);
	stats_page_unmap(shared);
	return 0;
}

static int examine_process(struct loaders *loaders, const struct member *member)
{
	DIR *descriptors = opendir(phrase_of("/proc/%d/fd", member->pid).text);
	int folder, err = 0;

	if (!descriptors)
		return 0;
	folder = dirfd(descriptors);
	for (const struct dirent *entry; folder >= 0 && err == 0 && (entry = readdir(descriptors));)
		err = examine_descriptor(loaders, member, folder, entry->d_name);
	closedir(descriptors);
	return err;
}

bool member_has_loader(const struct member *member)
{
	scoped(loaders_close) struct loaders loaders = { 0 };

	examine_process(&loaders, member);
	return loaders.all.count > 0;
}

int loaders_look(struct loaders *loaders, const struct tree *tree)
{
	loaders->unreadable = 0;
	vec_each (loader, &loaders->all)
		loader->is_held = false;
	vec_each (member, &tree->members) {
		int err = examine_process(loaders, member);

		if (err < 0)
			return err;
	}
	for (size_t i = loaders->all.count; i-- > 0;) {
		struct watched_loader *loader = &loaders->all.at[i];

		if (loader->is_held) {
			update(loader);
		} else {
			stats_page_unmap(loader->shared);
			vec_remove(&loaders->all, loader);
		}
	}
	return 0;
}

void loaders_close(struct loaders *loaders)
{
	vec_each (loader, &loaders->all)
		stats_page_unmap(loader->shared);
	vec_free(&loaders->all);
}
