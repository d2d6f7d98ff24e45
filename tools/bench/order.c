/* What the order costs and gives: start-up on a huge dataset, mixing by blocks, and padding. */
#include <err.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "bench.h"
#include "order/order.h"

#define CLASSES 1000
#define IN_A_CLASS 1281
#define IMAGE_BYTES 110000
#define MIXED_BATCH 256

/* `settings` are name, value, and so on to a NULL. */
static struct rf_loader *open_with(const char *source, const char *const *settings)
{
	struct rf_options options;
	struct rf_loader *loader;

	rf_options_init(&options);
	options.shuffle = true;
	options.bpf = RF_BPF_OFF;
	for (; *settings; settings += 2)
		if (settings[1] && rf_options_set(&options, settings[0], settings[1]) < 0)
			errx(1, "%s", rf_last_error());
	if (rf_open(source, &options, &loader) < 0)
		errx(1, "%s", rf_last_error());
	return loader;
}

static double anonymous_kib(int64_t pid)
{
	scoped_stream FILE *status = NULL;
	char line[256];

	snprintf(line, sizeof(line), "/proc/%ld/status", pid);
	status = fopen(line, "re");
	while (status && fgets(line, sizeof(line), status))
		if (strncmp(line, "RssAnon:", 8) == 0)
			return strtod(line + 8, NULL);
	errx(1, "cannot read the server's memory");
}

/* Leaves in `state` the place of the epoch's last step. */
static double time_start(const char *path, const char *bpf, char *state, size_t size,
			 double *memory)
{
	uint64_t began = now_ns();
	struct rf_loader *loader = open_with(
		path, (const char *[]){ "format", "tokens", "token_dtype", "uint8", "batch_size",
					"256", "bpf", bpf, "state", *state ? state : NULL, NULL });
	struct rf_batch *batch;
	const char *saved;
	double seconds;

	if (rf_next(loader, &batch) <= 0)
		errx(1, "%s", rf_last_error());
	seconds = to_seconds(now_ns() - began);
	*memory = anonymous_kib(rf_loader_stats(loader)->server_pid);
	rf_save_state(loader, 0, &saved);
	snprintf(state, size, "{\"version\": 1, \"epoch\": 0, \"step\": %lu, \"cursor\": %lu%s",
		 rf_step_count(loader) - 1, (rf_step_count(loader) - 1) * 256,
		 strstr(saved, ", \"order\""));
	rf_batch_release(batch);
	rf_close(loader);
	return 1000 * seconds;
}

static void bench_start(uint64_t samples, const char *bpf, int rounds)
{
	double first[MAX_ROUNDS], resumed[MAX_ROUNDS], memory[MAX_ROUNDS];
	char path[PATH_MAX];
	scoped_fd int fd = -1;

	snprintf(path, sizeof(path), "%s/sparse.bin", own_folder());
	fd = open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, (off_t)samples) < 0)
		err(1, "%s", path);
	for (int round = 0; round < rounds; round++) {
		char state[1024] = "";

		await_probes_gone();
		first[round] = time_start(path, bpf, state, sizeof(state), &memory[round]);
		await_probes_gone();
		resumed[round] = time_start(path, bpf, state, sizeof(state), &memory[round]);
	}
	printf("\n%lu shuffled samples in a sparse file, bpf=%s: median (range)\n", samples, bpf);
	print_spread("rf_open to first batch, ms", first, rounds);
	print_spread("the same, resuming at the last step, ms", resumed, rounds);
	print_spread("the server's anonymous memory, KiB", memory, rounds);
	unlink(path);
}

/* ImageNet's shape, sorted by class. No data is needed to count a batch's classes. */
static void bench_mixing(const char *block)
{
	const uint64_t samples = (uint64_t)CLASSES * IN_A_CLASS;
	scoped(order_free) struct order order = { 0 };
	scoped(batch_indices_free) struct batch_indices indices = { 0 };
	struct position at = { 0 };
	struct rf_options options;
	uint64_t distinct = 0, steps = 0;

	rf_options_init(&options);
	options.shuffle = true;
	options.batch_size = MIXED_BATCH;
	options.rank = 0;
	options.world_size = 1;
	if (rf_options_set(&options, "shuffle_block", block) < 0 ||
	    order_init(&order, &(struct order_data){ samples, samples * IMAGE_BYTES }, &options) <
		    0 ||
	    order_enter(&order, &at) < 0)
		errx(1, "%s", rf_last_error());
	for (; !at.epoch && order_batch(&order, &at, &indices) == 0 && order_next(&order, &at) == 0;
	     steps++) {
		bool seen[CLASSES] = { false };

		vec_each (sample, &indices.samples) {
			distinct += !seen[*sample / IN_A_CLASS];
			seen[*sample / IN_A_CLASS] = true;
		}
	}
	printf("  shuffle_block=%-8s%8.1f\n", block, (double)distinct / (double)steps);
}

static void bench_waste(const char *source, const char *label, const char *const *settings)
{
	struct rf_loader *loader = open_with(source, settings);
	uint64_t tokens = 0, slots = 0;
	struct rf_batch *batch;

	for (; rf_next(loader, &batch) > 0; rf_batch_release(batch)) {
		const struct rf_field *lengths = rf_batch_field(batch, "tokens.length");
		const struct rf_field *segments = rf_batch_field(batch, "segment_ids");
		uint64_t here = rf_batch_size(batch) * rf_batch_field(batch, "tokens")->shape[0];

		for (size_t i = 0; i < (lengths ? rf_batch_size(batch) : here); i++)
			tokens += lengths ? ((const uint64_t *)lengths->data)[i]
					  : ((const int32_t *)segments->data)[i] > 0;
		slots += here;
	}
	printf("  %-32s%6.2f%% of %lu\n", label, 100 - 100 * (double)tokens / (double)slots, slots);
	rf_close(loader);
}

void bench_order(int rounds)
{
	static const char *const blocks[] = { "none", "256K", "1M", "16M" };
	const char *documents = getenv("DOCUMENTS");

	bench_start(1000000, "off", rounds);
	bench_start(10000000000, "off", rounds);
	bench_start(10000000000, "auto", rounds);
	printf("\nClasses in a batch of %d, from %d sorted classes of %d\n", MIXED_BATCH, CLASSES,
	       IN_A_CLASS);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		bench_mixing(blocks[i]);
	if (!documents || !*documents)
		return;
	printf("\nPadding in an epoch of %s, batches of 16\n", documents);
	bench_waste(documents, "pad", (const char *[]){ "pad", "0", "batch_size", "16", NULL });
	bench_waste(documents, "buckets=8",
		    (const char *[]){ "pad", "0", "batch_size", "16", "buckets", "8", NULL });
	bench_waste(documents, "buckets=32",
		    (const char *[]){ "pad", "0", "batch_size", "16", "buckets", "32", NULL });
	bench_waste(documents, "max_tokens=32768",
		    (const char *[]){ "pad", "0", "max_tokens", "32768", NULL });
	bench_waste(
		documents, "packing, seq_len=2048",
		(const char *[]){ "packing", "on", "batch_size", "16", "seq_len", "2048", NULL });
}
