#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os/host.h"
#include "base/os/sysfile.h"
#include "bench.h"

#define FILE_BYTES ((uint64_t)3000 * 1000 * 1000)
#define MAX_CONTENDERS 12

/* In /proc/stat. */
#define BUSY_COLUMNS 7
#define IDLE_COLUMN 3
#define IOWAIT_COLUMN 4

struct spread {
	double median, least, most;
};

static struct records workloads[] = {
	{ "4 KiB records, batches of 256", 4 * KIB, 256 },
	{ "110 KB records, batches of 64", 110000, 64 },
};

static const struct contender uncached[] = {
	{ "fio direct, 1 job", run_fio, true, "--direct=1" },
	{ "fio direct, all jobs", run_fio, true, "--direct=1" },
	{ "fio buffered, all jobs", run_fio, true, "--direct=0" },
	{ "ringfeed auto", run_uncached, false, "engine=auto" },
	{ "ringfeed direct", run_uncached, false, "engine=direct" },
	{ "ringfeed uring", run_uncached, false, "engine=uring" },
	{ "ringfeed blocks of 1M", run_uncached, false, "shuffle_block=1M" },
	{ "ringfeed pread", run_uncached, false, "engine=pread" },
	{ 0 },
};

static const struct contender cached[] = {
	{ "memcpy", run_memcpy, true },
	{ "ringfeed auto", run_cached, false, "engine=auto" },
	{ "ringfeed uring", run_cached, false, "engine=uring" },
	{ "ringfeed seal=strict", run_cached, false, "seal=strict" },
	{ 0 },
};

static const struct contender probes[] = {
	{ "ringfeed bpf=off", run_cached, true, "bpf=off" },
	{ "ringfeed bpf=on", run_cached, false, "bpf=on" },
	{ 0 },
};

unsigned bench_cpus(void)
{
	struct host host;

	host_init(&host, "/proc");
	return MIN(host_cpus(&host), 16);
}

static int compare_rates(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static struct spread spread_of(const double *values, int count)
{
	double sorted[MAX_ROUNDS];

	memcpy(sorted, values, (size_t)count * sizeof(double));
	qsort(sorted, (size_t)count, sizeof(double), compare_rates);
	return (struct spread){ sorted[count / 2], sorted[0], sorted[count - 1] };
}

void print_spread(const char *what, const double *values, int rounds)
{
	struct spread spread = spread_of(values, rounds);

	printf("  %-52s%8.2f (%.2f to %.2f)\n", what, spread.median, spread.least, spread.most);
}

/* The whole machine's, since much of a read's work is done in interrupts. */
static double busy_seconds(void)
{
	char stat[256], *at = stat + strlen("cpu");
	double ticks = 0;

	if (!sysfile_read("/proc", "stat", stat, sizeof(stat)))
		err(1, "/proc/stat");
	for (int column = 0; column < BUSY_COLUMNS; column++)
		ticks += strtod(at, &at) * (column != IDLE_COLUMN && column != IOWAIT_COLUMN);
	return ticks / (double)sysconf(_SC_CLK_TCK);
}

void contest(const char *title, const struct records *records, const struct contender *contenders,
	     int rounds, bool is_cold)
{
	double rates[MAX_CONTENDERS][MAX_ROUNDS] = { 0 }, busy[MAX_CONTENDERS][MAX_ROUNDS] = { 0 };
	size_t best = 0;

	for (int round = 0; round < rounds; round++) {
		for (size_t i = 0; contenders[i].name; i++) {
			if (is_cold)
				records_evict(records);
			busy[i][round] = -busy_seconds();
			rates[i][round] = contenders[i].run(records, &contenders[i]);
			busy[i][round] += busy_seconds();
		}
	}
	for (size_t i = 0; contenders[i].is_baseline; i++)
		if (spread_of(rates[i], rounds).median > spread_of(rates[best], rounds).median)
			best = i;

	printf("\n%s, %s\n%-26s%12s%8s   ratio to %s: median (range)\n", title, records->label, "",
	       "records/s", "GB/s", contenders[best].name);
	for (size_t i = 0; contenders[i].name; i++) {
		double rate = spread_of(rates[i], rounds).median;
		double ratios[MAX_ROUNDS];
		struct spread ratio;

		for (int round = 0; round < rounds; round++)
			ratios[round] = rates[i][round] / rates[best][round];
		ratio = spread_of(ratios, rounds);
		printf("  %-24s%12.0f%8.2f   %.3f (%.2f to %.2f)", contenders[i].name, rate,
		       rate * (double)records->size / 1e9, ratio.median, ratio.least, ratio.most);
		if (is_cold)
			printf("   %.2f us of CPU each",
			       spread_of(busy[i], rounds).median * 1e6 / (double)records->count);
		putchar('\n');
	}
	fflush(stdout);
}

int main(int argc, char **argv)
{
	const char *chosen = argc > 2 ? argv[2] : "uncached,cached,index,order";
	bool runs_cached = strncmp(chosen, "cached", 6) == 0 || strstr(chosen, ",cached");
	int rounds = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 7;

	if (argc < 2 || rounds < 1 || rounds > MAX_ROUNDS)
		errx(2,
		     "usage: ringfeed-bench FOLDER [uncached,cached,index,order,probes] [ROUNDS]");
	printf("%u cores, %d rounds\n", bench_cpus(), rounds);
	make_own_folder(argv[1]);
	if (strstr(chosen, "index"))
		bench_index(rounds);
	if (strstr(chosen, "order"))
		bench_order(rounds);
	for (struct records *records = workloads;
	     records < workloads + ARRAY_SIZE(workloads) &&
	     (strstr(chosen, "cached") || strstr(chosen, "probes"));
	     records++) {
		records_create(records, FILE_BYTES);
		if (strstr(chosen, "uncached"))
			contest("Uncached", records, uncached, rounds, true);
		records_evict(records);
		records_cache(records);
		if (runs_cached)
			contest("Cached", records, cached, rounds, false);
		if (strstr(chosen, "probes"))
			contest("The cost of the probes, cached", records, probes, rounds, false);
		unlink(records->path.text);
	}
	return 0;
}
