#include "report/stats_page.h"

#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/os/memfd.h"

static int map(int fd, int protection, struct stats_page **stats_page)
{
	void *memory = mmap(NULL, sizeof(**stats_page), protection, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return fail_errno("cannot map a loader's figures");
	madvise(memory, sizeof(**stats_page), MADV_DONTFORK);
	*stats_page = memory;
	return 0;
}

int stats_page_create(struct stats_page **stats_page)
{
	scoped_fd int fd = memfd_make(STATS_PAGE_NAME, sizeof(**stats_page));
	int err = fd < 0 ? fd : memfd_seal(fd, SEALS_FIXED_SIZE);

	if (err < 0 || (err = map(fd, PROT_READ | PROT_WRITE, stats_page)) < 0)
		return err;
	(*stats_page)->version = STATS_PAGE_VERSION;
	return take_fd(&fd);
}

int stats_page_map(int fd, bool writable, struct stats_page **stats_page)
{
	uint64_t size, version = 0;
	int err = memfd_check(fd, SEALS_FIXED_SIZE, &size);

	if (err < 0)
		return err;
	if (size != sizeof(**stats_page) || pread(fd, &version, sizeof(version), 0) < 0 ||
	    version != STATS_PAGE_VERSION)
		return fail(EPROTONOSUPPORT, "the loader is of another version of ringfeed");
	return map(fd, PROT_READ | (writable ? PROT_WRITE : 0), stats_page);
}

void stats_page_unmap(struct stats_page *stats_page)
{
	if (stats_page)
		munmap(stats_page, sizeof(*stats_page));
}

void stats_page_post_network(struct stats_page_server *to, const struct remote_figures *earlier,
			     const struct remote *remote)
{
	struct remote_figures now = remote_figures(remote);

	to->fetcher_pid = remote->address ? remote->process.pid : 0;
	to->network = (struct remote_figures){
		earlier->bytes + now.bytes,	  earlier->requests + now.requests,
		earlier->retries + now.retries,	  earlier->hedges + now.hedges,
		earlier->hits + now.hits,	  earlier->misses + now.misses,
		earlier->uncached + now.uncached, earlier->restarts + now.restarts,
	};
}

void stats_page_copy(struct stats_page *to, const struct stats_page *from)
{
	*to = *from;
	to->trainer.engine[sizeof(to->trainer.engine) - 1] = '\0';
	to->trainer.source[sizeof(to->trainer.source) - 1] = '\0';
	to->trainer.role = MIN(to->trainer.role, ROLE_CONSUMER);
	to->trainer.worker_restarts = MAX(to->trainer.worker_restarts, to->server.worker_restarts);
	to->server.worker_count = MIN(to->server.worker_count, STATS_PAGE_WORKERS);
	for (size_t i = 0; i < to->server.worker_count; i++)
		to->server.workers[i].activity = MIN(to->server.workers[i].activity,
						     ACTIVITY_STALLED);
}

struct tally stats_page_tally(const struct stats_page *stats_page, uint64_t now)
{
	struct tally tally = stats_page->trainer.latest;
	uint64_t since = stats_page->trainer.waiting_since;

	if (since && since < now) {
		tally.at_ns = now;
		tally.wait_ns += now - since;
	}
	tally.starved_ns = stats_page->trainer.starved_ns;
	tally.fetched_bytes = stats_page->server.network.bytes;
	tally.retries = stats_page->server.network.retries;
	tally.cpu_periods = stats_page->server.cpu_periods;
	tally.throttled_periods = stats_page->server.throttled_periods;
	return tally;
}
