#include "base/os/asleep.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"

/* The second number of schedstat. A kernel without the file counts that time as sleep. */
static uint64_t run_queue_ns(void)
{
	static bool is_open;
	static int fd;
	char text[96] = "";
	const char *second;

	if (!is_open)
		fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
	is_open = true;
	second = fd >= 0 && pread(fd, text, sizeof(text) - 1, 0) > 0 ? strchr(text, ' ') : NULL;
	return second ? strtoull(second, NULL, 10) : 0;
}

static uint64_t timeval_ns(struct timeval time)
{
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * 1000;
}

/* Every thread's CPU time counts, since the caller may be waiting for its own threads. */
struct sleep_clock sleep_clock_read(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (struct sleep_clock){
		now_ns(),
		timeval_ns(usage.ru_utime) + timeval_ns(usage.ru_stime) + run_queue_ns(),
		(uint64_t)usage.ru_nvcsw,
	};
}

double share_asleep_since(const struct sleep_clock *since)
{
	struct sleep_clock now = sleep_clock_read();
	uint64_t passed = now.wall_ns - since->wall_ns;

	/* Time that a hypervisor takes would otherwise look like sleep. */
	if (now.sleeps == since->sleeps)
		return 0;
	return 1 - (double)MIN(passed, now.awake_ns - since->awake_ns) / (double)MAX(passed, 1);
}
