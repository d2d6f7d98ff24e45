/* How automatic budgets divide memory. Each test has a cgroup, to be clear of other tests' loaders.
 */
#include <signal.h>
#include <sys/mman.h>

#include "support/own_cgroup.h"
#include "support/trainer.h"

#define LIMIT (512 * MIB)
#define LOADERS 8

static struct records records;

static const struct cgroup *make_cgroup(size_t record_size)
{
	const struct cgroup *cgroup = own_cgroup_make("memory");

	own_cgroup_limit_memory(cgroup, LIMIT);
	records = (struct records){ .count = 20, .least = record_size };
	write_records(&records, "a");
	return cgroup;
}

static void eight_loaders_in_one_process_fit(void **state)
{
	const struct cgroup *cgroup = make_cgroup(10);

	in_child {
		struct trainer *trainers[LOADERS];
		uint64_t sum = 0;

		own_cgroup_enter(cgroup);
		/* This one takes nobody's place. */
		trainer_open(&records, "workers=0 memory=1M");
		for (size_t i = 0; i < LOADERS; i++) {
			trainers[i] = trainer_open(&records, i % 2 ? "workers=0" : "workers=1");
			sum += trainers[i]->stats->memory_budget;
		}
		assert_in_range(sum, LIMIT / 2, LIMIT);
		rf_close(trainers[0]->loader);
		assert_in_range(trainer_open(&records, "workers=0")->stats->memory_budget,
				LIMIT / 4, LIMIT / 2);
	}
	own_cgroup_remove(cgroup);
}

/* Each stays open, in a stopped process. `local_ranks` is what its launcher says, if anything. */
static pid_t start_rank(const struct cgroup *cgroup, const char *local_ranks, uint64_t *budget)
{
	pid_t pid = child_fork();

	if (pid == 0) {
		own_cgroup_enter(cgroup);
		setenv("LOCAL_WORLD_SIZE", local_ranks, true);
		*budget = trainer_open(&records, "workers=0")->stats->memory_budget;
		raise(SIGSTOP);
		_exit(0);
	}
	child_await_stop(pid);
	return pid;
}

static void the_ranks_of_several_jobs_fit(void **state)
{
	static const char *const launchers[] = { "", "4", "4", "", "4", "4", "4", "" };
	static const uint64_t parts[] = { 2, 6 * 4UL, 6 * 4UL, 12, 6 * 4UL, 6 * 4UL, 20 * 4UL, 30 };
	const struct cgroup *cgroup = make_cgroup(10);
	uint64_t *budget = mmap(NULL, sizeof(*budget), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pids[LOADERS];

	require(budget != MAP_FAILED);
	for (size_t i = 0; i < LOADERS; i++) {
		pids[i] = start_rank(cgroup, launchers[i], budget);
		assert_in_range(*budget * parts[i], LIMIT / 4 * 3, LIMIT);
	}
	child_kill(pids[0]);
	pids[0] = start_rank(cgroup, "", budget);
	assert_in_range(*budget * parts[0], LIMIT / 4 * 3, LIMIT);
	for (size_t i = 0; i < LOADERS; i++)
		child_kill(pids[i]);
	munmap(budget, sizeof(*budget));
	own_cgroup_remove(cgroup);
}

static void a_small_share_grows_for_a_large_batch(void **state)
{
	const struct cgroup *cgroup = make_cgroup(MIB);
	struct records small = { .count = 1, .least = 100 };

	write_records(&small, "small");
	in_child {
		own_cgroup_enter(cgroup);
		setenv("LOCAL_WORLD_SIZE", "1024", true);
		for (int workers = 0; workers < 2; workers++) {
			struct rf_options options =
				options_from(text("workers=%d record_header=image", workers));
			struct rf_batch *batches[3];
			struct rf_loader *loader;

			assert_ok(rf_open_sources((const char *[]){ small.path, records.path }, 2,
						  &options, &loader));
			assert_int_equal(rf_next(loader, &batches[0]), 1);
			rf_batch_release(batches[0]);
			assert_int_equal(rf_next(loader, &batches[0]), 1);
			assert_int_equal(rf_next(loader, &batches[1]), 1);
			assert_fails(rf_next(loader, &batches[2]), ENOBUFS, "memory budget");
			rf_batch_release(batches[0]);
			rf_batch_release(batches[1]);
			rf_close(loader);
		}
	}
	own_cgroup_remove(cgroup);
}

/* Strict seals give each batch a slot of its own size. */
static void a_short_last_batch_doesnt_raise_prefetch(void **state)
{
	struct trainer *trainer;

	records = (struct records){ .count = 21, .least = 100000 };
	write_records(&records, "a");
	trainer = trainer_open(&records,
			       "batch_size=10 workers=1 prefetch=8 memory=3M seal=strict");
	for (int i = 0; i < 30; i++) {
		trainer_run(trainer, 1);
		assert_in_range(trainer->stats->prefetch, 1, 3);
	}
	rf_close(trainer->loader);
}

TEST_MAIN(TEST(eight_loaders_in_one_process_fit), TEST(the_ranks_of_several_jobs_fit),
	  TEST(a_small_share_grows_for_a_large_batch),
	  TEST(a_short_last_batch_doesnt_raise_prefetch))
