/* The few kernel fields that the probes read. CO-RE finds their real offsets when loading. */
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pid_namespace;

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	int group_exit_code;
};

struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct task_struct {
	int tgid;
	int exit_code;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct css_set *cgroups;
};

struct kernel_siginfo {
	int si_code;
};

#pragma clang attribute pop

enum cgroup_subsys_id {
	memory_cgrp_id,
};

/* These have kept their values since before the ring buffer existed. */
enum {
	MM_ANONPAGES = 1,
	MM_SHMEMPAGES = 3,
};

enum {
	TRACE_SIGNAL_DELIVERED = 0,
};

#define SEND_SIG_NOINFO 0
#define SEND_SIG_PRIV 1
