/* What an index costs: scanning for it, at two sizes, and opening a dataset that has one. */
#include <err.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "bench.h"
#include "format/recordio/recordio.h"
#include "format/tar/tar.h"
#include "format/tfrecord/tfrecord.h"

#define LARGE_RECORD 110000
#define LARGE_FILE ((uint64_t)1500 * 1000 * 1000)
#define SMALL_RECORD 64
#define MANY_RECORDS 10000000

typedef void record_writer(FILE *stream, const uint8_t *payload, size_t size, uint64_t number);

static void write_recordio(FILE *stream, const uint8_t *payload, size_t size, uint64_t number)
{
	recordio_write(stream, payload, size, &(uint64_t){ 0 });
}

static void write_checked(FILE *stream, const void *data, size_t size)
{
	fwrite(data, 1, size, stream);
	fwrite(&(uint32_t){ tfrecord_mask(crc32c(0, data, size)) }, 4, 1, stream);
}

static void write_tfrecord(FILE *stream, const uint8_t *payload, size_t size, uint64_t number)
{
	write_checked(stream, &(uint64_t){ size }, 8);
	write_checked(stream, payload, size);
}

static void write_tar(FILE *stream, const uint8_t *payload, size_t size, uint64_t number)
{
	static const char *const extensions[] = { "jpg", "cls" };

	for (size_t i = 0; i < ARRAY_SIZE(extensions);
	     i++, payload = (const uint8_t *)"7", size = 1) {
		char name[32];

		snprintf(name, sizeof(name), "%08lu.%s", number, extensions[i]);
		tar_write_header(stream, name, size);
		fwrite(payload, 1, size, stream);
		tar_write_padding(stream, size);
	}
}

static void write_jsonl(FILE *stream, const uint8_t *payload, size_t size, uint64_t number)
{
	fprintf(stream, "{\"id\": %lu, \"text\": \"%.*s\"}\n", number, (int)size, payload);
}

/* Sizes vary, so that no read-ahead can learn where the next record is. */
static void create(struct records *records, const char *name, record_writer *write, uint64_t count)
{
	scoped_free uint8_t *payload = malloc(2 * records->size);
	scoped_stream FILE *stream = NULL;

	records->path = own_path(name);
	stream = fopen(records->path.text, "w");
	if (!stream || !payload)
		err(1, "%s", records->path.text);
	memset(payload, 'x', 2 * records->size);
	for (records->count = 0; records->count < count; records->count++)
		write(stream, payload, records->size / 2 + records->count * 7919 % records->size,
		      records->count);
	if (write == write_tar)
		tar_write_end(stream, (uint64_t)ftell(stream));
	if (fflush(stream) != 0 || fsync(fileno(stream)) < 0)
		err(1, "%s", records->path.text);
}

static uint64_t begin_turn(const struct records *records, const struct contender *contender)
{
	empty_cache();
	if (same_text(contender->setting, "cold"))
		records_evict(records);
	return now_ns();
}

static double run_read(const struct records *records, const struct contender *contender)
{
	uint64_t began = begin_turn(records, contender);

	records_cache(records);
	return (double)records->count / to_seconds(now_ns() - began);
}

/* Writing the index to the cache is part of the time. */
static double run_scan(const struct records *records, const struct contender *contender)
{
	uint64_t began = begin_turn(records, contender);
	struct rf_dataset *dataset;
	double seconds;

	must(rf_dataset_open(records->path.text, NULL, &dataset));
	seconds = to_seconds(now_ns() - began);
	if (rf_dataset_sample_count(dataset) != records->count)
		errx(1, "%s: the scan found the wrong number of records", records->path.text);
	rf_dataset_close(dataset);
	return (double)records->count / seconds;
}

static void bench_scans(const char *name, record_writer *write, int rounds)
{
	struct records records = { name, LARGE_RECORD };

	create(&records, name, write, LARGE_FILE / LARGE_RECORD);
	for (int warm = 0; warm < 2; warm++) {
		const char *setting = warm ? "warm" : "cold";

		contest(warm ? "Scanning, cached" : "Scanning, uncached", &records,
			(struct contender[]){ { "sequential read", run_read, true, setting },
					      { "scan", run_scan, false, setting },
					      { 0 } },
			rounds, false);
	}
	unlink(records.path.text);
}

static double time_start(const struct records *records, const char *bpf)
{
	struct rf_loader *loader;
	double spent = time_first_batch(records->path.text, OPTIONS("batch_size=256", bpf),
					&loader);

	rf_close(loader);
	return spent;
}

static void bench_sizes(int rounds)
{
	const struct contender warm = { .setting = "warm" };
	struct records few = { .size = SMALL_RECORD }, many = few;
	double scans[MAX_ROUNDS], ratios[MAX_ROUNDS], probed[MAX_ROUNDS], plain[MAX_ROUNDS];

	create(&few, "few.rec", write_recordio, MANY_RECORDS / 10);
	create(&many, "many.rec", write_recordio, MANY_RECORDS);
	for (int round = 0; round < rounds; round++) {
		double seconds = (double)few.count / run_scan(&few, &warm);

		scans[round] = 1000 * (double)many.count / run_scan(&many, &warm);
		ratios[round] = scans[round] / 1000 / seconds;
		probed[round] = time_start(&many, "bpf=auto");
		plain[round] = time_start(&many, "bpf=off");
	}
	printf("\nTen million small records, cached: median (range)\n");
	print_spread("scan, ms", scans, rounds);
	print_spread("ratio to scanning one million", ratios, rounds);
	print_spread("rf_open to first batch once indexed, ms", probed, rounds);
	print_spread("the same with bpf=off, ms", plain, rounds);
}

void bench_index(int rounds)
{
	bench_scans("a.rec", write_recordio, rounds);
	bench_scans("a.tfrecord", write_tfrecord, rounds);
	bench_scans("a.tar", write_tar, rounds);
	bench_scans("a.jsonl", write_jsonl, rounds);
	bench_sizes(rounds);
}
