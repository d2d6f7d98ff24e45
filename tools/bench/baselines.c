/* What the machine can do with no loader in the way. */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/parallel.h"
#include "bench.h"
#include "order/permutation.h"

/* In fio's terse output, version 3. */
#define READ_IOPS_COLUMN 7

/* One pass over the file, in aligned blocks: less for each read than real records take. */
double run_fio(const struct records *records, const struct contender *contender)
{
	uint64_t block = align_up(records->size, 512);
	unsigned jobs = strstr(contender->name, "jobs") ? bench_cpus() : 1;
	uint64_t share = align_down(records->count * records->stride / jobs, MIB);
	char command[3 * PATH_MAX];
	char line[4096];
	const char *column = line;
	FILE *output;

	/* Each job has its own part of the file, so that none reads what another has cached. */
	snprintf(command, sizeof(command),
		 "fio --name=baseline --filename='%s' --readonly --rw=randread --ioengine=io_uring "
		 "--iodepth=128 "
		 "--iodepth_batch_submit=16 --iodepth_batch_complete_max=128 --gtod_reduce=1 "
		 "--randrepeat=0 --bs=%lu "
		 "--numjobs=%u --size=%lu --offset_increment=%lu %s --group_reporting --minimal",
		 records->path.text, block, jobs, share, share, contender->setting);
	output = popen(command, "r"); /* NOLINT(cert-env33-c): the command is the user's own */
	if (!output || !fgets(line, sizeof(line), output) || pclose(output) != 0)
		errx(1, "this failed: %s", command);
	for (int i = 0; column && i < READ_IOPS_COLUMN; i++)
		column = strchr(column + 1, ';');
	if (!column)
		errx(1, "fio printed: %s", line);
	return strtod(column + 1, NULL);
}

struct copiers {
	const struct records *records;
	const uint8_t *map;
	const int64_t *order;
	unsigned count;
	double rates[MAX_PARALLEL_THREADS];
};

static int copy_batches(void *context, size_t number, unsigned thread)
{
	struct copiers *copiers = context;
	const struct records *records = copiers->records;
	uint64_t first = records->count / copiers->count * number;
	size_t bytes = (size_t)records->batch_size * records->stride;
	scoped_free uint8_t *batch = aligned_alloc(2 * MIB, align_up(bytes, 2 * MIB));
	uint64_t copied = 0;
	uint64_t began;

	if (!batch)
		err(1, "memcpy");
	madvise(batch, align_up(bytes, 2 * MIB), MADV_HUGEPAGE);
	memset(batch, 1, bytes);
	for (began = now_ns(); to_seconds(now_ns() - began) < CACHED_SECONDS;) {
		for (uint8_t *to = batch; to < batch + bytes; to += records->stride, copied++) {
			uint64_t record =
				(uint64_t)copiers->order[(first + copied) % records->count];

			memcpy(to, copiers->map + record * records->stride, records->stride);
		}
		/* Or the compiler may drop copies that nobody reads. */
		__asm__ volatile("" : : "r"(batch) : "memory");
	}
	copiers->rates[thread] = (double)copied / to_seconds(now_ns() - began);
	return 0;
}

/* The order is made, and the file mapped in, before the clock starts. */
double run_memcpy(const struct records *records, const struct contender *contender)
{
	scoped_fd int fd = open(records->path.text, O_RDONLY | O_CLOEXEC);
	scoped_free int64_t *order = calloc(records->count, sizeof(*order));
	uint64_t size = records->count * records->stride;
	uint8_t *map = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
	struct copiers copiers = { records, map, order, bench_cpus() };
	double rate = 0;

	if (!order || map == MAP_FAILED)
		err(1, "%s", records->path.text);
	permutation_fill(records->count, now_ns(), 0, records->count, order);
	must(parallel_run(
		&(struct parallel){ copiers.count, copiers.count, &copiers, copy_batches }));
	for (unsigned i = 0; i < copiers.count; i++)
		rate += copiers.rates[i];
	munmap(map, size);
	return rate;
}
