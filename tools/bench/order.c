/* What the order costs and gives: start-up on a huge dataset, mixing by blocks, and padding. */
#include <err.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/os/sysfile.h"
#include "bench.h"
#include "order/order.h"

#define CLASSES 1000
#define IN_A_CLASS 1281
#define IMAGE_BYTES 110000
#define MIXED_BATCH 256

static double anonymous_kib(int64_t pid)
{
	char folder[32], status[8192];

	snprintf(folder, sizeof(folder), "/proc/%ld", pid);
	if (!sysfile_read(folder, "status", status, sizeof(status)))
		errx(1, "cannot read the server's memory");
	return (double)sysfile_value(status, "RssAnon", 0);
}

/* Leaves in `state` the place of the epoch's last step. */
static double time_start(const char *path, const char *bpf, char *state, size_t size,
			 double *memory)
{
	struct rf_options options = OPTIONS("format=tokens", "token_dtype=uint8", "batch_size=256",
					    bpf);
	struct rf_loader *loader;
	const char *saved;
	double spent;

	options.state = *state ? state : NULL;
	spent = time_first_batch(path, options, &loader);
	*memory = anonymous_kib(rf_loader_stats(loader)->server_pid);
	rf_save_state(loader, 0, &saved);
	snprintf(state, size, "{\"version\": 1, \"epoch\": 0, \"step\": %lu, \"cursor\": %lu%s",
		 rf_step_count(loader) - 1, (rf_step_count(loader) - 1) * 256,
		 strstr(saved, ", \"order\""));
	rf_close(loader);
	return spent;
}

static void bench_start(uint64_t samples, const char *bpf, int rounds)
{
	double first[MAX_ROUNDS], resumed[MAX_ROUNDS], memory[MAX_ROUNDS];
	struct long_path path = own_path("sparse.bin");
	scoped_fd int fd = open(path.text, O_CREAT | O_WRONLY | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, (off_t)samples) < 0)
		err(1, "%s", path.text);
	for (int round = 0; round < rounds; round++) {
		char state[1024] = "";

		first[round] = time_start(path.text, bpf, state, sizeof(state), &memory[round]);
		resumed[round] = time_start(path.text, bpf, state, sizeof(state), &memory[round]);
	}
	printf("\n%lu shuffled samples in a sparse file, %s: median (range)\n", samples, bpf);
	print_spread("rf_open to first batch, ms", first, rounds);
	print_spread("the same, resuming at the last step, ms", resumed, rounds);
	print_spread("the server's anonymous memory, KiB", memory, rounds);
	unlink(path.text);
}

/* ImageNet's shape, sorted by class. No data is needed to count a batch's classes. */
static void bench_mixing(const char *block)
{
	const uint64_t samples = (uint64_t)CLASSES * IN_A_CLASS;
	scoped(order_free) struct order order = { 0 };
	scoped(batch_indices_free) struct batch_indices indices = { 0 };
	struct position at = { 0 };
	struct rf_options options = OPTIONS("rank=0", "world_size=1");
	uint64_t distinct = 0, steps = 0;

	options.batch_size = MIXED_BATCH;
	must(rf_options_set(&options, "shuffle_block", block));
	must(order_init(&order, &(struct order_data){ samples, samples * IMAGE_BYTES }, &options));
	must(order_enter(&order, &at));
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

static void bench_waste(const char *source, const char *label, struct rf_options options)
{
	uint64_t tokens = 0, slots = 0;
	struct rf_loader *loader;
	struct rf_batch *batch;

	options.bpf = RF_BPF_OFF;
	must(rf_open(source, &options, &loader));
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

	bench_start(1000000, "bpf=off", rounds);
	bench_start(10000000000, "bpf=off", rounds);
	bench_start(10000000000, "bpf=auto", rounds);
	printf("\nClasses in a batch of %d, from %d sorted classes of %d\n", MIXED_BATCH, CLASSES,
	       IN_A_CLASS);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		bench_mixing(blocks[i]);
	if (!documents || !*documents)
		return;
	printf("\nPadding in an epoch of %s, batches of 16\n", documents);
	bench_waste(documents, "pad", OPTIONS("pad=0", "batch_size=16"));
	bench_waste(documents, "buckets=8", OPTIONS("pad=0", "batch_size=16", "buckets=8"));
	bench_waste(documents, "buckets=32", OPTIONS("pad=0", "batch_size=16", "buckets=32"));
	bench_waste(documents, "max_tokens=32768", OPTIONS("pad=0", "max_tokens=32768"));
	bench_waste(documents, "packing, seq_len=2048",
		    OPTIONS("packing=on", "batch_size=16", "seq_len=2048"));
}
