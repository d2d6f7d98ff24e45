/* The budget, /dev/shm, cgroup limits, memory pressure and the OOM killer. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/os/sysfile.h"
#include "support/fault.h"
#include "support/own_cgroup.h"

static void a_budget_too_small_for_one_batch_fails_at_once(void **state)
{
	struct records records = { .count = 100, .least = 100000 };
	struct trainer *trainer;
	uint64_t needed;

	write_records(&records, "a");
	assert_fails(trainer_try_open(&trainer, &records,
				      text("%s batch_size=20 memory=1M", bpf_setting(state))),
		     ENOMEM, "but the memory budget is 1 MiB");
	needed = strtoul(strchr(rf_last_error(), '(') + 1, NULL, 10);
	trainer = trainer_open(
		&records, text("%s batch_size=20 workers=3 memory=%lu", (char *)*state, needed));
	trainer_run(trainer, 20);
	assert_int_equal(trainer->stats->memory_used, needed);
	rf_close(trainer->loader);
}

static uint64_t mapped_slot_bytes(pid_t pid)
{
	uint64_t bytes = 0;

	for (char *maps = (char *)proc_text(pid, "maps"); maps;) {
		char *line = strsep(&maps, "\n");
		uint64_t start = strtoul(line, &line, 16);

		bytes += strstr(line, " r--s ") && strstr(line, "ringfeed-slot")
				 ? strtoul(line + 1, NULL, 16) - start
				 : 0;
	}
	return bytes;
}

static void a_consumer_that_holds_the_whole_budget_gets_an_error(void **state)
{
	static const char *const variants[] = { "workers=2", "workers=2 seal=strict",
						"workers=0 bpf=off" };
	struct records records = { .count = 100, .least = 100000 };

	write_records(&records, "a");
	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		struct trainer *trainer = trainer_open(
			&records, text("%s memory=1M %s", bpf_setting(state), variants[i]));
		struct rf_batch *held[11];
		size_t count = 0;

		for (int round = 0; round < 5; round++) {
			int result;

			while ((result = trainer_try_next(trainer, &held[count], -1)) > 0)
				assert_in_range(++count, 1, 10);
			assert_fails(result, ENOBUFS,
				     "of the 1 MiB memory budget, and the next needs");
			assert_in_range(mapped_slot_bytes(getpid()), MIB * 3 / 4, MIB);
			/* The next server must count what its predecessor lent. */
			if (round == 2 && trainer_server(trainer))
				require(signal_child_of(getpid(), trainer_server(trainer),
							SIGKILL));
			rf_batch_release(held[--count]);
		}
		while (count) {
			check_batch_content(held[--count], &records);
			rf_batch_release(held[count]);
		}
		trainer_run(trainer, 30);
		rf_close(trainer->loader);
	}
}

static void keeping_every_batch_needs_no_descriptors(void **state)
{
	bpf_setting(state);
	in_child {
		struct records records = { .count = 1000, .least = 10 };
		struct rf_batch *held[601];
		struct trainer *trainer;
		size_t count = 0;
		int result;

		write_records(&records, "a");
		require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }) == 0);
		trainer = trainer_open(&records, text("%s workers=2 max_held=600", (char *)*state));
		while ((result = trainer_try_next(trainer, &held[count], -1)) > 0)
			assert_in_range(++count, 1, 600);
		assert_fails(result, ENOBUFS, "all 600 batches");
		while (count)
			check_batch_content(held[--count], &records);
		rf_close(trainer->loader);
	}
}

static void memory_stays_flat_when_sizes_vary(void **state)
{
	struct records records = { .count = 200, .least = 1, .most = 100000 };
	struct trainer *trainer;

	write_records(&records, "a");
	trainer = trainer_open(
		&records, text("%s workers=2 prefetch=4 batch_size=4 shuffle", bpf_setting(state)));
	for (int epoch = 0; epoch < 50; epoch++) {
		trainer_run(trainer, 50);
		/* Twelve of the largest: those in use, the spare, and some being freed. */
		assert_in_range(trainer->stats->memory_used, 1, 12 * 450000);
		assert_in_range(mapped_slot_bytes(getpid()), 1, 12 * 450000);
	}
	rf_close(trainer->loader);
}

static void workers_share_one_index(void **state)
{
	struct records records = { .count = 1000000, .least = 0 };
	struct trainer *trainer;
	struct pids workers;

	write_records(&records, "a");
	/* An unwritten page of it would count as private to a worker that alone has read it. */
	write_to_disk(records.path);
	trainer = trainer_open(&records,
			       text("%s workers=2 prefetch=2 batch_size=500 shuffle engine=mmap",
				    bpf_setting(state)));
	trainer_run(trainer, 200);
	workers = trainer_workers(trainer);
	for (size_t i = 0; i < workers.count; i++) {
		const char *memory = proc_text(workers.at[i], "smaps_rollup");
		uint64_t private = sysfile_value(memory, "Private_Dirty", UINT32_MAX) * KIB;

		/* A copy of the index would be 8 MB. */
		assert_in_range(private, 1, 4 * MIB);
	}
	rf_close(trainer->loader);
}

static void large_batches_need_no_dev_shm(void **state)
{
	struct records records = { .count = 150, .least = 1000000 };

	bpf_setting(state);
	write_records(&records, "a");
	evict_from_page_cache(records.path);
	for (int has_shm = 0; has_shm < 2; has_shm++) {
		in_child {
			struct trainer *trainers[2];

			enter_mount_namespace();
			require(mount("none", has_shm ? "/dev/shm" : "/dev", "tmpfs", 0,
				      "size=64m") == 0);
			if (!has_shm)
				require(mknod("/dev/null", S_IFCHR | 0666, makedev(1, 3)) == 0 &&
					access("/dev/shm", F_OK) < 0);
			for (int i = 0; i < 2; i++)
				trainers[i] = trainer_open(
					&records,
					text("%s workers=2 prefetch=2 batch_size=100 shuffle",
					     (char *)*state));
			for (int i = 0; i < 6; i++)
				trainer_run(trainers[i % 2], 1);
			assert_true(trainers[0]->stats->memory_used > 100000000);
			rf_close(trainers[0]->loader);
			rf_close(trainers[1]->loader);
		}
	}
}

static void defaults_fit_the_cgroup(void **state)
{
	struct records records = { .count = 10, .least = 10 };
	const struct cgroup *cgroup;

	bpf_setting(state);
	write_records(&records, "a");
	cgroup = own_cgroup_make("cpu");
	own_cgroup_limit_cpus(cgroup, 1);
	in_child {
		struct trainer *trainer;

		own_cgroup_enter(cgroup);
		trainer = trainer_open(&records, *state);
		assert_int_equal(trainer->stats->workers, 1);
		rf_close(trainer->loader);
	}
	own_cgroup_remove(cgroup);

	cgroup = own_cgroup_make("memory");
	own_cgroup_limit_memory(cgroup, 512 * MIB);
	in_child {
		struct trainer *trainer;

		own_cgroup_enter(cgroup);
		trainer = trainer_open(&records, *state);
		assert_in_range(trainer->stats->memory_budget, 200 * MIB, 256 * MIB);
		rf_close(trainer->loader);
	}
	own_cgroup_remove(cgroup);
}

static const struct cgroup *make_256_mib_cgroup(void **state)
{
	const struct cgroup *cgroup;

	/* A skip mustn't leave the cgroup behind. */
	bpf_setting(state);
	cgroup = own_cgroup_make("memory");
	own_cgroup_limit_memory(cgroup, 256 * MIB);
	return cgroup;
}

#define NEIGHBOUR_STEP (4 * MIB)

/* Takes a step of memory for each '+', and gives it all back for a '-'. */
_Noreturn static void be_a_neighbour(int socket)
{
	uint8_t *memory = mmap(NULL, GIB, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t taken = 0;

	require(memory != MAP_FAILED);
	for (char order; read(socket, &order, 1) == 1; require(write(socket, "", 1) == 1)) {
		if (order == '+')
			memset(memory + taken, 1, NEIGHBOUR_STEP);
		else
			madvise(memory, taken, MADV_DONTNEED);
		taken = order == '+' ? taken + NEIGHBOUR_STEP : 0;
	}
	_exit(0);
}

static int start_neighbour(void)
{
	int sockets[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0);
	if (child_fork() == 0)
		be_a_neighbour(sockets[1]);
	return sockets[0];
}

static void tell_neighbour(int socket, char order)
{
	require(write(socket, &order, 1) == 1 && read(socket, &order, 1) == 1);
}

static void train_beside_a_neighbour(void **state, const struct records *records)
{
	struct trainer *trainer;
	uint64_t full;
	int neighbour = start_neighbour();

	trainer = trainer_open(
		records, text("%s workers=2 prefetch=12 batch_size=70 shuffle", (char *)*state));
	full = trainer->stats->prefetch;
	for (int round = 0; round < 2; round++) {
		/* Twelve slots take 80 MiB or more, but those of mixed sizes may leave one out. */
		await((trainer_run(trainer, 1), trainer->stats->memory_used >= 70 * MIB));
		/* With what the loader holds now, this would be well over the limit. */
		for (uint64_t taken = 0; taken < 200 * MIB; taken += NEIGHBOUR_STEP) {
			tell_neighbour(neighbour, '+');
			trainer_run(trainer, 1);
		}
		assert_true(trainer->stats->prefetch <= full / 2);
		tell_neighbour(neighbour, '-');
		await((trainer_run(trainer, 1), trainer->stats->prefetch == full));
	}
	assert_contains(trainer->log, "free of a 256 MiB limit; prefetch cut from");
	trainer_await_log(trainer, "memory pressure has passed");
	assert_true(trainer->next.epoch >= 1);
	rf_close(trainer->loader);
}

static void prefetch_gives_way_to_a_growing_neighbour(void **state)
{
	struct records records = { .count = 1400, .least = 100000 };

	write_records(&records, "a");
	/* First with the data cached at another cgroup's expense, so that no reclaim warns. */
	for (int cached = 1; cached >= 0; cached--) {
		/* A new one, or what the last server has yet to free would shrink the budget. */
		const struct cgroup *cgroup = make_256_mib_cgroup(state);

		if (!cached)
			evict_from_page_cache(records.path);
		in_child {
			own_cgroup_enter(cgroup);
			train_beside_a_neighbour(state, &records);
		}
		assert_int_equal(own_cgroup_oom_kills(cgroup), 0);
		own_cgroup_remove(cgroup);
	}
}

/* As during validation, or while a checkpoint is written. */
static void prefetch_gives_way_while_the_trainer_isnt_reading(void **state)
{
	struct records records = { .count = 1400, .least = 100000 };
	const struct cgroup *cgroup = make_256_mib_cgroup(state);

	write_records(&records, "a");
	in_child {
		struct trainer *trainer;
		int neighbour;

		own_cgroup_enter(cgroup);
		neighbour = start_neighbour();
		trainer = trainer_open(
			&records,
			text("%s workers=2 prefetch=12 batch_size=70 shuffle", (char *)*state));
		trainer_run(trainer, 30);
		await(own_cgroup_shared_memory(cgroup) >= 80 * MIB);
		for (uint64_t taken = NEIGHBOUR_STEP; taken <= 192 * MIB; taken += NEIGHBOUR_STEP) {
			tell_neighbour(neighbour, '+');
			await(own_cgroup_shared_memory(cgroup) <= (256 * MIB - taken) * 2 / 3);
		}
		tell_neighbour(neighbour, '-');
		trainer_run(trainer, 30);
		rf_close(trainer->loader);
	}
	assert_int_equal(own_cgroup_oom_kills(cgroup), 0);
	own_cgroup_remove(cgroup);
}

static void an_oom_kill_is_named_and_cuts_prefetch(void **state)
{
	struct records records = { .count = 1000, .least = 1000 };
	const struct cgroup *cgroup = make_256_mib_cgroup(state);

	write_records(&records, "a");
	in_child {
		struct trainer *trainer;

		own_cgroup_enter(cgroup);
		plant_fault("hog", 412, 1);
		trainer = trainer_open(
			&records, text("%s workers=1 prefetch=8 on_error=skip", (char *)*state));
		trainer_run(trainer, 413);
		assert_contains(trainer->log,
				text("worker 0 (pid %d) was killed by the OOM killer at ",
				     fault_victim(0)));
		assert_contains(trainer->log, " MiB of a 256 MiB limit; redoing step 412");
		assert_in_range(trainer->stats->prefetch, 1, 4);
		rf_close(trainer->loader);

		plant_fault("hog", 5, ALWAYS);
		trainer = trainer_open(&records,
				       text("%s workers=1 on_error=skip", (char *)*state));
		assert_fails(trainer_run_to_failure(trainer), ENOMEM,
			     "step 5 lost 5 workers to memory");
		rf_close(trainer->loader);
	}
	own_cgroup_remove(cgroup);
}

TEST_MAIN(FAULT_TEST(prefetch_gives_way_while_the_trainer_isnt_reading),
	  FAULT_TEST(a_budget_too_small_for_one_batch_fails_at_once),
	  FAULT_TEST(a_consumer_that_holds_the_whole_budget_gets_an_error),
	  FAULT_TEST(keeping_every_batch_needs_no_descriptors),
	  FAULT_TEST(memory_stays_flat_when_sizes_vary), FAULT_TEST(workers_share_one_index),
	  FAULT_TEST(large_batches_need_no_dev_shm), FAULT_TEST(defaults_fit_the_cgroup),
	  FAULT_TEST(prefetch_gives_way_to_a_growing_neighbour),
	  FAULT_TEST(an_oom_kill_is_named_and_cuts_prefetch))
