/* A FUSE file system that serves one file badly, as a network mount might. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/util.h"

/* Shared with the daemon, and changed by the test at any time. */
struct flaky_mount {
	_Atomic size_t longest_read;	   /* 0 for no limit */
	_Atomic uint64_t bad_from, bad_to; /* reads that touch these offsets... */
	_Atomic int failures_left;	   /* ...fail with EIO this many times */
	_Atomic int hangs_left;		   /* ...or go unanswered until the mount stops */
	_Atomic bool opens_hang;
	_Atomic unsigned read_delay_ms;
	_Atomic int reads, hung;

	const char *path; /* of the file within the mount */
	pid_t daemon;
};

/* Call it in a child: it enters a mount namespace. Skips without the privileges. */
struct flaky_mount *flaky_mount_start(const char *backing_path);
void flaky_mount_stop(struct flaky_mount *mount);
