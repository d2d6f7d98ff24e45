/* What a batch costs once the slots exist, counted rather than timed. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "support/trainer.h"

#define BATCHES 2000

static _Atomic uint64_t allocations;

#define COUNT_CALLS(name, parameters, arguments) \
	void *__real_##name parameters; \
	void *__wrap_##name parameters; \
	void *__wrap_##name parameters \
	{ \
		allocations++; \
		return __real_##name arguments; \
	}

COUNT_CALLS(malloc, (size_t size), (size))
COUNT_CALLS(calloc, (size_t count, size_t size), (count, size))
COUNT_CALLS(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
COUNT_CALLS(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

static void drain(struct rf_loader *loader, int batches)
{
	while (batches > 0) {
		struct rf_batch *batch = NULL;
		int result = rf_next(loader, &batch);

		assert_ok(result);
		rf_batch_release(batch);
		batches -= result;
	}
}

/* With workers=0 the whole data path runs here, where it can be counted. */
static void the_data_path_allocates_nothing(void **state)
{
	struct records records = { .count = 640, .least = 3000 };
	struct trainer *trainer;
	uint64_t before = allocations;

	need_engine(*state);
	write_records(&records, "a");
	trainer = trainer_open(&records,
			       text("workers=0 batch_size=64 shuffle engine=%s", (char *)*state));
	drain(trainer->loader, 20);
	assert_true(allocations > before);
	before = allocations;
	drain(trainer->loader, 100);
	assert_int_equal(allocations, before);
	rf_close(trainer->loader);
}

static const char *write_source(const char *format)
{
	bool is_csv = same_text(format, "csv");
	const char *name = is_csv ? "a.csv" : "a.jsonl";
	FILE *stream;

	if (same_text(format, "folder")) {
		for (int i = 0; i < 640; i++)
			write_text(text("d/%d/%d.jpg", i % 7, i), "an image");
		return scratch("d");
	}
	stream = create_file(name);
	fputs(is_csv ? "label,text,weight\n" : "", stream);
	for (int i = 100; i < 740; i++)
		fprintf(stream,
			is_csv ? "%d,\"a \"\"b\"\",\nc\",0.%d\n"
			       : "{\"label\": %d, \"text\": \"a\\n\\u00e9\", \"ids\": [1, 0.%d]}\n",
			i, i);
	fclose(stream);
	return scratch(name);
}

static void nor_do_text_and_folders(void **state)
{
	struct rf_options options =
		options_from("workers=0 batch_size=64 shuffle dtype=label:int32");
	struct rf_loader *loader;
	uint64_t before;

	assert_ok(rf_open(write_source(*state), &options, &loader));
	drain(loader, 20);
	before = allocations;
	drain(loader, 100);
	assert_int_equal(allocations, before);
	rf_close(loader);
}

/* From the child's first SIGSTOP to its second. */
static uint64_t count_system_calls(pid_t child)
{
	uint64_t stops = 0;
	int status;

	require(waitpid(child, &status, 0) == child);
	if (WIFEXITED(status))
		skip_because("counting system calls needs ptrace");
	require(ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD) == 0);
	do {
		require(ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0 &&
			waitpid(child, &status, 0) == child);
		require(WIFSTOPPED(status));
		stops++;
	} while (WSTOPSIG(status) != SIGSTOP);
	require(ptrace(PTRACE_DETACH, child, NULL, NULL) == 0);
	return stops / 2;
}

static void the_trainer_makes_at_most_four_system_calls_a_batch(void **state)
{
	struct records records = { .count = 640, .least = 3000 };
	pid_t child;

	write_records(&records, "a");
	child = child_fork();
	if (child == 0) {
		struct trainer *trainer =
			trainer_open(&records, "workers=2 prefetch=4 batch_size=64 shuffle");

		drain(trainer->loader, 200);
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0)
			_exit(0);
		raise(SIGSTOP);
		drain(trainer->loader, BATCHES);
		raise(SIGSTOP);
		rf_close(trainer->loader);
		_exit(0);
	}
	assert_in_range(count_system_calls(child), BATCHES, 4 * BATCHES);
	child_join(child);
}

TEST_MAIN(TEST_WITH(the_data_path_allocates_nothing, "uring", "uring"),
	  TEST_WITH(the_data_path_allocates_nothing, "direct", "direct"),
	  TEST_WITH(the_data_path_allocates_nothing, "pread", "pread"),
	  TEST_WITH(the_data_path_allocates_nothing, "mmap", "mmap"),
	  TEST_WITH(nor_do_text_and_folders, "jsonl", "jsonl"),
	  TEST_WITH(nor_do_text_and_folders, "csv", "csv"),
	  TEST_WITH(nor_do_text_and_folders, "folder", "folder"),
	  TEST(the_trainer_makes_at_most_four_system_calls_a_batch))
