/*
 * The real server, but for one sample that misbehaves as a bad decoder would. The environment says
 * how: FAULT="KIND SAMPLE TIMES FOLDER". Each time leaves a file there, named by its number.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "batch/parser.h"
#include "server/main.h"

int __real_parser_take(struct parser *parser, const struct shard *shard, struct record record,
		       size_t row);
int __wrap_parser_take(struct parser *parser, const struct shard *shard, struct record record,
		       size_t row);

static const char *kind;
static int64_t faulty_sample;
static long times;
static const char *folder;

/* The link appears whole, pointing at the PID of the worker that took the turn. */
static bool take_turn(void)
{
	char path[4096], pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	for (long turn = 0; turn < times; turn++) {
		snprintf(path, sizeof(path), "%s/%ld", folder, turn);
		if (symlink(pid, path) == 0)
			return true;
	}
	return false;
}

static void *map_or_die(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
			    0);

	if (memory == MAP_FAILED)
		abort();
	return memory;
}

static void misbehave(void)
{
	if (same_text(kind, "segfault"))
		*(volatile char *)map_or_die(1, PROT_NONE) = 0;
	if (same_text(kind, "abort"))
		abort();
	if (same_text(kind, "exit"))
		_exit(3);
	if (same_text(kind, "stop"))
		raise(SIGSTOP);
	while (same_text(kind, "hog"))
		map_or_die(MIB, PROT_READ | PROT_WRITE);
	while (same_text(kind, "block"))
		pause();
	for (volatile unsigned spins = 0;; spins++)
		;
}

int __wrap_parser_take(struct parser *parser, const struct shard *shard, struct record record,
		       size_t row)
{
	/* Here SAMPLE is how many milliseconds every sample takes. */
	if (same_text(kind, "slow"))
		usleep((useconds_t)faulty_sample * 1000);
	else if ((int64_t)(shard->first + record.number) == faulty_sample && take_turn())
		misbehave();
	return __real_parser_take(parser, shard, record, row);
}

int main(void)
{
	char *fault = getenv("FAULT");

	if (!fault)
		return EXIT_FAILURE;
	kind = strsep(&fault, " ");
	faulty_sample = strtol(fault, &fault, 10);
	times = strtol(fault, &fault, 10);
	folder = fault + 1;
	return server_main() < 0;
}
