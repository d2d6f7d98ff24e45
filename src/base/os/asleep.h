/* How much of some stretch the caller was asleep for: neither running nor waiting for a CPU. */
#pragma once

#include "base/util.h"

struct sleep_clock {
	uint64_t wall_ns, awake_ns, sleeps;
};

/* Only one thread of a process may call these, and not before a fork. */
struct sleep_clock sleep_clock_read(void);
double share_asleep_since(const struct sleep_clock *since);
