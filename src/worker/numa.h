/* Keeps a rank's workers beside its GPU. Their slots follow, since each first touches its own. */
#pragma once

#include "ringfeed.h"

/* Moves this process, unless that would leave the rank less than an even share of the CPUs. */
void numa_follow_gpu(const struct rf_options *options);
