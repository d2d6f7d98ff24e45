/* How fast a URL's bytes come. None of them is cached. */
#include "base/cleanup.h"
#include "cache/space.h"
#include "cli/doctor/doctor.h"
#include "io/file.h"

#define MAX_BYTES_TRIED (128 * MIB)
#define TIME_TRIED (2 * SECOND)
#define PIECES_AHEAD 32
#define PIECE (4 * MIB)

/* Less than this is over before the connections are up to speed. */
#define ENOUGH_TO_JUDGE (32 * MIB)

/* About what one GPU takes of ImageNet's JPEGs. */
#define SLOW_BYTES_A_SECOND (100 * MIB)

static const struct remedy come_nearer = {
	"Training that takes data faster than that waits on the network, as ringfeed top then "
	"says. "
	"A cache_size that holds the node's share of the data leaves only the first epoch waiting.",
	.host = "train in the data's region, and without a proxy (no_proxy)",
	.docker = "--network host, and -v /local/cache:/cache with cache_dir=/cache",
	.kubernetes = "a node in the data's region, and a local volume for cache_dir",
	.slurm = "--tmp=SIZE, with cache_dir on the node's disk",
};

static const struct remedy spread_requests = {
	"Requests fail and are sent again, which slows training but changes no sample.",
	.host = "look at the server's load and limits, and at any proxy",
	.docker = "the same, on the host",
	.kubernetes = "the same, and any egress gateway or sidecar",
	.slurm = "the same, and the cluster's gateway",
};

static uint64_t fetched_bytes_cached(const struct rf_options *options)
{
	cache_item_vec items = { 0 };
	struct cache cache;
	uint64_t bytes = 0;

	cache_init(&cache, options);
	cache_list(&cache, &items);
	vec_each (item, &items)
		bytes += cache_item_is_range(item) ? item->size : 0;
	vec_free(&items);
	cache_free(&cache);
	return bytes;
}

struct timing {
	uint64_t first_byte_ns, bytes, elapsed_ns;
};

static int time_reads(struct file *file, struct timing *timing)
{
	uint64_t began = now_ns();
	uint8_t byte;
	int err;

	file->reader->is_passing = true;
	file->reader->object.size = MIN(file->size, 1);
	err = file->size ? file_read(file, -1, &byte, 1, 0) : 0;
	timing->first_byte_ns = now_ns() - began;
	file->reader->object.size = MIN(file->size, MAX_BYTES_TRIED);
	file->reader->most_ahead = PIECES_AHEAD;
	file->reader->pass_start = 1; /* no cached range begins there */
	began = now_ns();
	timing->bytes = remote_figures(file->remote).bytes;
	for (uint64_t at = 1;
	     err == 0 && at < file->reader->object.size && now_ns() - began < TIME_TRIED;
	     at += PIECE)
		err = file_read(file, -1, &byte, 1, at);
	timing->elapsed_ns = MAX(now_ns() - began, 1);
	timing->bytes = remote_figures(file->remote).bytes - timing->bytes;
	return err;
}

void examine_network(struct finding *finding, const char *url)
{
	scoped(file_free) struct file file;
	scoped_fd int fd = file_open(&file, url);
	uint64_t rate, cached, retries;
	struct timing timing;

	if (fd < 0 || time_reads(&file, &timing) < 0) {
		finding_conclude_unusable(finding, url);
		return;
	}
	rate = (uint64_t)((double)timing.bytes / to_seconds(timing.elapsed_ns));
	retries = remote_figures(file.remote).retries;
	cached = fetched_bytes_cached(finding->options);
	finding_set_number(finding, "first_byte_us", timing.first_byte_ns / MICROSECOND);
	finding_set_number(finding, "bytes_per_s", rate);
	finding_set_number(finding, "retries", retries);
	finding_set_number(finding, "cached_bytes", cached);
	finding_conclude(
		finding,
		retries								? &spread_requests
		: timing.bytes >= ENOUGH_TO_JUDGE && rate < SLOW_BYTES_A_SECOND ? &come_nearer
										: NULL,
		"%s came at %s/s, the first byte in %.0f ms, with %lu retries, from %s; the "
		"cache has %s of fetched data for hits",
		size_phrase(timing.bytes).text, size_phrase(rate).text,
		1e3 * to_seconds(timing.first_byte_ns), retries, url, size_phrase(cached).text);
}
