#include "support/trainer.h"

static void assert_one_line_error(struct outcome outcome, int status, const char *needle)
{
	assert_contains(outcome.err, needle);
	assert_int_equal(outcome.status, status);
	assert_int_equal(count_occurrences(outcome.err, "\n"), 1);
}

static const char *output_of(struct outcome outcome)
{
	assert_string_equal(outcome.err, "");
	assert_int_equal(outcome.status, 0);
	return outcome.out;
}

/* Every path to a slot at once: ragged and parsed, dense and swapped, and unpacked into memory. */
static const char *write_joined_sources(void)
{
	struct records records = { .count = 211, .least = 0, .most = 70000 };
	uint8_t *bytes = keep_until_test_ends(malloc((size_t)211 * 1002));

	write_records(&records, "a");
	fill_sample(bytes, (size_t)211 * 1002, 1);
	write_npy("b.npy", "{'descr': '>i2', 'fortran_order': False, 'shape': (211, 501)}", bytes,
		  (size_t)211 * 1002);
	write_gzip("c.gz", "\0\0\x08\x01\0\0\0\xd3", 8);
	write_gzip("c.gz", bytes, 211);
	return "a.rec rows=b.npy class=c.gz";
}

static void dump_is_the_same_for_every_worker_count_and_seal(void **state)
{
	static const char *const variants[] = { "--workers 0", "--workers 1", "--workers 5",
						"--workers 2 --seal strict",
						"--workers 3 --memory 2500K --queue-depth 1" };
	const char *sources = write_joined_sources();

	need_engine(*state);
	for (int shuffle = 0; shuffle < 2; shuffle++) {
		const char *command =
			text("dump %s --batch-size 32 --epochs 2 --shuffle=%d --bpf off", sources,
			     shuffle);
		const char *expected = output_of(
			ringfeed("%s --workers 0 --engine pread --queue-depth 1", command));

		assert_int_equal(count_occurrences(expected, "\n"), 2 * 211);
		for (size_t i = 0; i < ARRAY_SIZE(variants); i++)
			assert_true(same_text(output_of(ringfeed("%s %s --engine %s", command,
								 variants[i], (char *)*state)),
					      expected));
	}
}

static void dump_gives_each_sample_once_an_epoch(void **state)
{
	const char *lines = output_of(
		ringfeed("dump %s --batch-size 32 --epochs 2 --shuffle", write_joined_sources()));
	const char *second = strstr(lines, "{\"__epoch__\": 1");
	const char *first = text("%.*s", (int)(second - lines), lines);

	for (int i = 0; i < 211; i++) {
		assert_int_equal(count_occurrences(first, text("\"__index__\": %d,", i)), 1);
		assert_int_equal(count_occurrences(second, text("\"__index__\": %d,", i)), 1);
	}
	assert_memory_not_equal(first + 16, second + 16, 200);
}

static void dump_prints_values_and_checksums(void **state)
{
	FILE *stream = create_file("a.rec");

	append_image_record(stream, &(float){ 0.1F }, 1, "123456789", 9);
	fclose(stream);
	write_npy("i.npy", "{'descr': '<i2', 'fortran_order': False, 'shape': (1,)}", "\xfe\xff",
		  2);
	write_npy("h.npy", "{'descr': '<f2', 'fortran_order': False, 'shape': (1,)}", "\x00\xc1",
		  2);
	write_npy("m.npy", "{'descr': '|u1', 'fortran_order': False, 'shape': (1, 3, 3)}",
		  "123456789", 9);
	assert_string_equal(
		output_of(ringfeed("dump a.rec i=i.npy h=h.npy m=m.npy")),
		"{\"__epoch__\": 0, \"__step__\": 0, \"__index__\": 0, "
		"\"image\": {\"dtype\": \"uint8\", \"shape\": [9], \"crc32\": 3421780262}, "
		"\"label\": 0.10000000149011612, \"i\": -2, \"h\": -2.5, "
		"\"m\": {\"dtype\": \"uint8\", \"shape\": [3, 3], \"crc32\": 3421780262}}\n");
}

static void info_describes_the_dataset(void **state)
{
	struct records records = { .count = 3, .least = 4 };

	write_records(&records, "a");
	assert_string_equal(
		output_of(ringfeed("info a.rec --json")),
		"{\"format\": \"recordio\", \"samples\": 3, \"bytes\": 108, \"files\": 1, "
		"\"fields\": {"
		"\"image\": {\"dtype\": \"uint8\", \"ragged\": true, \"shape\": [null]}, "
		"\"label\": {\"dtype\": \"float32\", \"ragged\": false, \"shape\": []}}}\n");
	assert_contains(output_of(ringfeed("info a.rec a.rec")), "samples  6\n");
}

static void users_text_cannot_command_the_terminal(void **state)
{
	static const char *const commands[] = {
		"info d",   "info d --json",	     "info d --fields x",
		"dump d",   "dump d --batch-size 2", "verify d",
		"doctor d", "index d -o \033.index",
	};

	write_text("d/\033[2J.jsonl", "{\"\\u001b[2J\\u009b\": \"\\u001b[2J\"}\n{\033[2J}\n");
	assert_contains(ringfeed("info d").out, "?[2J??: text");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		struct outcome outcome = ringfeed("%s", commands[i]);

		assert_null(strpbrk(text("%s%s", outcome.out, outcome.err), "\033\x9b"));
	}
}

static void bench_reports_rates_engine_and_stages(void **state)
{
	struct records records = { .count = 50, .least = 968 };
	const char *report;

	write_records(&records, "a");
	report = output_of(ringfeed("bench a.rec --steps 100 --engine pread --json"));
	assert_contains(report, "\"engine\": \"pread\"");
	assert_contains(report, "\"stage_seconds\": {\"plan\": ");
	assert_in_range(strtod(strstr(report, "bytes_per_s") + 13, NULL) /
				strtod(strstr(report, "samples_per_s") + 15, NULL),
			990, 1010);
	assert_contains(output_of(ringfeed("bench a.rec --seconds 0.05")), " samples/s, ");
}

static void misuse_exits_2_and_failure_1(void **state)
{
	write_file("foreign",
		   "\x7f"
		   "ELF\x02\x01\x01\x00\x00",
		   9);
	assert_one_line_error(ringfeed("dunp x"), 2,
			      "unknown command 'dunp'; did you mean 'dump'?");
	assert_one_line_error(ringfeed("dump x --batch-szie 2"), 2,
			      "unknown option '--batch-szie'; did you mean '--batch-size'?");
	assert_one_line_error(ringfeed("dump x --epochss 2"), 2, "did you mean '--epochs'?");
	assert_one_line_error(ringfeed("dump x --batch-size 0"), 2,
			      "batch_size must be a whole number from 1");
	assert_one_line_error(ringfeed("dump x --seed"), 2, "--seed needs a value");
	assert_one_line_error(ringfeed("dump x --format npz"), 2, "did you mean 'npy'?");
	assert_one_line_error(ringfeed("bench x --seconds soon"), 2, "--seconds must be a number");
	assert_one_line_error(ringfeed("info"), 2, "usage: ringfeed info SOURCE...");
	assert_one_line_error(ringfeed("__server"), 2, "for libringfeed to run");
	assert_one_line_error(ringfeed("dump absent.rec"), 1,
			      "absent.rec: No such file or directory");
	assert_one_line_error(ringfeed("info foreign"), 1, "it begins with 7f 45 4c 46");
	assert_contains(output_of(ringfeed("dump --help")), "--last-batch keep|discard");
}

static void dump_prints_what_precedes_damage_then_fails(void **state)
{
	struct records records = { .count = 100, .least = 12 };
	struct outcome outcome;

	write_records(&records, "a");
	overwrite(records.path, records.offsets[55], "XXXX", 4);
	outcome = ringfeed("dump a.rec --batch-size 10");
	assert_one_line_error(outcome, 1, "a.rec, record 55 at offset 2420");
	assert_int_equal(count_occurrences(outcome.out, "\n"), 50);
}

#define ON(engine) TEST_WITH(dump_is_the_same_for_every_worker_count_and_seal, engine, engine)

TEST_MAIN(ON("auto"), ON("uring"), ON("direct"), ON("pread"), ON("mmap"),
	  TEST(dump_gives_each_sample_once_an_epoch), TEST(dump_prints_values_and_checksums),
	  TEST(info_describes_the_dataset), TEST(users_text_cannot_command_the_terminal),
	  TEST(bench_reports_rates_engine_and_stages), TEST(misuse_exits_2_and_failure_1),
	  TEST(dump_prints_what_precedes_damage_then_fails))
