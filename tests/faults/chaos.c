/*
 * Throws seeded random signals at a loader's workers and server while comparing each batch with a
 * clean run's, then times recovery and shutdown. Usage: chaos FAULTS SEED on|off|auto
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "order/permutation.h"
#include "support/sharing.h"

#define TIMED_ROUNDS 41

static uint64_t faults_wanted, seed;
static const char *bpf;
static struct records records = { .count = 3001, .least = 0, .most = 20000 };

struct storm {
	pid_t trainer;
	_Atomic pid_t server;
	_Atomic uint64_t batches;
	_Atomic uint64_t faults;
	_Atomic bool has_probes;
	uint64_t on_server, under_probes;
};

static bool strike(struct storm *storm, uint64_t random)
{
	static const int signals[] = { SIGKILL, SIGSTOP, SIGSEGV };
	pid_t server = storm->server;
	struct pids workers = children_of(server);
	int signal = signals[key_derive(random, 0) % ARRAY_SIZE(signals)];

	if (key_derive(random, 1) % 4 == 0) {
		bool hit = signal_child_of(storm->trainer, server, signal);

		storm->on_server += hit;
		return hit;
	}
	return workers.count &&
	       signal_child_of(server, workers.at[key_derive(random, 2) % workers.count], signal);
}

/* Faults come in bursts of up to three, so that some land on a recovery. */
static void *run_storm(void *argument)
{
	struct storm *storm = argument;
	bool began_with_probes = storm->has_probes;

	for (uint64_t turn = 0; storm->faults < faults_wanted; turn++) {
		uint64_t random = key_derive(seed, turn);
		uint64_t calm_until = storm->batches +
				      (turn % 3 && random % 2 ? 0 : 8 + random % 20);

		/* A new server takes a while to load its probes, which most faults should meet. */
		while (storm->batches < calm_until ||
		       (turn % 3 == 0 && began_with_probes && !storm->has_probes))
			usleep(100);
		usleep((useconds_t)(key_derive(random, 3) % 2000));
		if (strike(storm, random)) {
			storm->under_probes += storm->has_probes;
			storm->faults++;
		}
	}
	return NULL;
}

static void assert_same_batch(const struct rf_batch *batch, const struct rf_batch *clean)
{
	assert_int_equal(rf_batch_size(batch), rf_batch_size(clean));
	for (size_t i = 0; i < rf_batch_field_count(clean); i++) {
		for (size_t row = 0; row < rf_batch_size(clean); row++) {
			size_t size, clean_size;
			const void *value = rf_field_sample(rf_batch_field_at(batch, i), row,
							    &size);
			const void *clean_value = rf_field_sample(rf_batch_field_at(clean, i), row,
								  &clean_size);

			assert_true(size == clean_size && memcmp(value, clean_value, size) == 0);
		}
	}
}

static void no_batch_is_lost_repeated_altered_or_reordered(void **state)
{
	struct rf_batch *held[3] = { 0 };
	struct trainer *trainer, *clean;
	struct storm storm;
	pthread_t thread;

	write_records(&records, "a");
	clean = trainer_open(&records,
			     "batch_size=32 shuffle workers=0 engine=pread queue_depth=1");
	trainer = trainer_open(
		&records,
		text("batch_size=32 shuffle workers=3 prefetch=6 stall_timeout=0.5 bpf=%s", bpf));
	storm = (struct storm){ getpid(), trainer_server(trainer),
				.has_probes = same_text(trainer->stats->watch, "bpf") };
	require(pthread_create(&thread, NULL, run_storm, &storm) == 0);
	for (uint64_t calm = 0; calm < 100; calm += storm.faults == faults_wanted) {
		struct rf_batch **oldest = &held[storm.batches % ARRAY_SIZE(held)];
		struct rf_batch *expected = trainer_next(clean);

		/* Batches are held across faults, and mustn't change meanwhile. */
		if (*oldest)
			check_batch_content(*oldest, &records);
		rf_batch_release(*oldest);
		*oldest = trainer_next(trainer);
		assert_same_batch(*oldest, expected);
		rf_batch_release(expected);
		storm.server = trainer_server(trainer);
		storm.has_probes = same_text(trainer->stats->watch, "bpf");
		storm.batches++;
		alarm(2 * PATIENCE / SECOND);
	}
	pthread_join(thread, NULL);
	print_message("%lu faults, %lu of them on the server and %lu under the probes: %lu batches "
		      "matched, through %lu worker and %lu server restarts\n",
		      faults_wanted, storm.on_server, storm.under_probes, trainer->stats->batches,
		      trainer->stats->worker_restarts, trainer->stats->server_restarts);
	assert_true(trainer->stats->worker_restarts > 0);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		rf_batch_release(held[i]);
	rf_close(trainer->loader);
	rf_close(clean->loader);
}

#define SHARED_ORDER "batch_size=32 shuffle"
#define SURVIVORS 2
#define VICTIMS 2

static struct tally_of_sharing {
	_Atomic uint64_t batches[SURVIVORS];
	_Atomic bool is_over;
} *sharing;

/* Each batch is checked against the order and the records, and again after it has been held. */
static pid_t start_consumer(_Atomic uint64_t *batches)
{
	struct rf_batch *held[3] = { 0 };
	struct trainer *trainer;
	pid_t pid = child_fork();

	if (pid)
		return pid;
	trainer = trainer_join(&records, share_socket(), SHARED_ORDER, "");
	for (uint64_t turn = 0; !sharing->is_over; turn++) {
		struct rf_batch **oldest = &held[turn % ARRAY_SIZE(held)];

		if (*oldest)
			check_batch_content(*oldest, &records);
		rf_batch_release(*oldest);
		*oldest = trainer_next(trainer);
		if (batches)
			++*batches;
	}
	_exit(EXIT_SUCCESS);
}

static pid_t start_sharing(void)
{
	return share_start(&records, text(SHARED_ORDER " workers=2 stall_timeout=0.5 consumers=2 "
						       "patience=30 bpf=%s",
					  bpf));
}

static void survivors_of_a_shared_server_lose_nothing(void **state)
{
	pid_t broker, survivors[SURVIVORS], victims[VICTIMS];
	uint64_t counts[3] = { 0 };

	sharing = mmap(NULL, sizeof(*sharing), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	require(sharing != MAP_FAILED);
	write_records(&records, "a");
	broker = start_sharing();
	for (size_t i = 0; i < SURVIVORS; i++)
		survivors[i] = start_consumer(&sharing->batches[i]);
	await(sharing->batches[0] && sharing->batches[1]);
	for (size_t i = 0; i < VICTIMS; i++)
		victims[i] = start_consumer(NULL);
	for (uint64_t turn = 0; turn < faults_wanted; turn++) {
		uint64_t random = key_derive(seed, turn), kind = key_derive(random, 4) % 20;
		uint64_t calm_until = MAX(sharing->batches[0], sharing->batches[1]) + 8 +
				      random % 90;
		struct pids servers = children_of(broker);

		if (kind == 0) {
			child_kill(broker);
			broker = start_sharing();
		} else if (kind < 10) {
			child_kill(victims[random % VICTIMS]);
			victims[random % VICTIMS] = start_consumer(NULL);
		} else if (servers.count) {
			strike(&(struct storm){ broker, servers.at[0] }, random);
		}
		counts[(kind > 0) + (kind >= 10)]++;
		await(MIN(sharing->batches[0], sharing->batches[1]) >= calm_until);
		alarm(2 * PATIENCE / SECOND);
	}
	sharing->is_over = true;
	for (size_t i = 0; i < VICTIMS; i++)
		child_kill(victims[i]);
	for (size_t i = 0; i < SURVIVORS; i++)
		child_join(survivors[i]);
	share_stop(broker);
	print_message(
		"%lu and %lu batches matched, through %lu kills of the shared server, %lu of other "
		"consumers, and %lu faults in its server and workers\n",
		sharing->batches[0], sharing->batches[1], counts[0], counts[1], counts[2]);
	munmap(sharing, sizeof(*sharing));
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void report(const char *what, uint64_t (*time_once)(int round))
{
	uint64_t times[TIMED_ROUNDS];

	for (int round = 0; round < TIMED_ROUNDS; round++)
		times[round] = time_once(round);
	qsort(times, TIMED_ROUNDS, sizeof(*times), compare_times);
	print_message("%-56s median %5.1f ms, worst %5.1f ms\n", what,
		      to_seconds(times[TIMED_ROUNDS / 2]) * 1e3,
		      to_seconds(times[TIMED_ROUNDS - 1]) * 1e3);
}

/* With one worker making one batch ahead, the second batch after a kill is the replacement's. */
static struct trainer *open_timed(void)
{
	struct trainer *trainer = trainer_open(
		&records, text("batch_size=32 shuffle workers=1 prefetch=1 bpf=%s", bpf));

	trainer_run(trainer, 20);
	while (strstr(trainer->stats->watch_reason, "still being loaded"))
		trainer_run(trainer, 1);
	return trainer;
}

static uint64_t time_recovery(bool of_server)
{
	struct trainer *trainer = open_timed();
	pid_t parent = of_server ? getpid() : trainer_server(trainer);
	pid_t victim = of_server ? trainer_server(trainer) : trainer_workers(trainer).at[0];
	uint64_t elapsed = now_ns();

	require(signal_child_of(parent, victim, SIGKILL));
	trainer_run(trainer, 2);
	while (trainer->stats->worker_restarts + trainer->stats->server_restarts == 0)
		trainer_run(trainer, 1);
	elapsed = now_ns() - elapsed;
	rf_close(trainer->loader);
	return elapsed;
}

static uint64_t time_worker_recovery(int round)
{
	return time_recovery(false);
}

static uint64_t time_server_recovery(int round)
{
	return time_recovery(true);
}

static uint64_t time_close(int round)
{
	struct trainer *trainer = open_timed();
	uint64_t began;

	if (round % 2)
		signal_child_of(trainer_server(trainer), trainer_workers(trainer).at[0], SIGSTOP);
	began = now_ns();
	rf_close(trainer->loader);
	return now_ns() - began;
}

static uint64_t time_trainers_death(int round)
{
	pid_t child = child_fork();
	uint64_t began;

	if (child == 0) {
		open_timed();
		raise(SIGSTOP);
	}
	require(waitpid(child, NULL, WUNTRACED) == child);
	began = now_ns();
	kill(child, SIGKILL);
	while (wait(NULL) > 0)
		;
	return now_ns() - began;
}

static void measure_recovery_and_shutdown(void **state)
{
	write_records(&records, "a");
	require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	report("a worker's kill to its replacement's batch in hand", time_worker_recovery);
	report("the server's kill to its replacement's batch in hand", time_server_recovery);
	report("rf_close, half of them with a stopped worker", time_close);
	report("the trainer's kill to its last process being gone", time_trainers_death);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { TEST(no_batch_is_lost_repeated_altered_or_reordered),
					    TEST(survivors_of_a_shared_server_lose_nothing),
					    TEST(measure_recovery_and_shutdown) };

	if (argc != 4) {
		fprintf(stderr, "usage: chaos FAULTS SEED on|off|auto\n");
		return 2;
	}
	faults_wanted = strtoul(argv[1], NULL, 10);
	seed = strtoul(argv[2], NULL, 10);
	bpf = argv[3];
	cmocka_set_test_filter(getenv("ONLY"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
