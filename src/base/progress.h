/* What a worker is doing, in memory that its server can read while it is stuck or dead. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

#define NO_SAMPLE (-1)

/* Added to the position in its batch of a sample whose key is no number. */
#define UNNUMBERED (1L << 62)
#define NO_FILE UINT32_MAX

struct progress {
	_Atomic uint64_t heartbeats; /* rises with every piece of work done */
	_Atomic uint64_t ticket;     /* the id of the ticket in hand, or 0 */
	_Atomic int64_t sample;
	_Atomic uint32_t file;	  /* while `sample` is being read from it */
	_Atomic bool tells_stack; /* see worker/zygote.h */

	/* Left by the fatal signal's handler. */
	_Atomic int32_t sender; /* 0 if in another PID namespace */
	_Atomic bool sent_from_outside;
};

/* Callers take turns, so no locked instruction is needed on this path. */
static inline void progress_heartbeat(struct progress *progress)
{
	uint64_t heartbeats = atomic_load_explicit(&progress->heartbeats, memory_order_relaxed);

	atomic_store_explicit(&progress->heartbeats, heartbeats + 1, memory_order_relaxed);
}

static inline void progress_at(struct progress *progress, int64_t sample, uint32_t file)
{
	atomic_store_explicit(&progress->sample, sample, memory_order_relaxed);
	atomic_store_explicit(&progress->file, file, memory_order_relaxed);
	progress_heartbeat(progress);
}
