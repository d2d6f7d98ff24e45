/* A process and its descendants, as /proc shows them. An orphan stays a member until it ends. */
#pragma once

#include "base/os/process.h"
#include "base/vec.h"

#define PROCESS_NAME_SIZE 16

struct member {
	pid_t pid, parent;
	int pidfd;
	unsigned depth;
	char name[PROCESS_NAME_SIZE];
	enum process_state state;
	int probed_status;   /* STATUS_UNKNOWN until the probes have seen it exit */
	bool is_readable;    /* whether we may see its descriptors and namespaces */
	pid_t own_pid;	     /* what it calls itself, */
	ino_t pid_namespace; /* and where */
	uint64_t resident_bytes, shared_bytes;
	double cpus; /* in use between the last two looks */
	uint64_t started_ticks, cpu_ticks, looked_at;
};

struct tree {
	VEC(struct member) members; /* each after its parent */
};

/* Whether it is that of a loader's server, zygote or worker. */
static inline bool is_helper_name(const char *name)
{
	return strncmp(name, "ringfeed-", strlen("ringfeed-")) == 0;
}

/* Reads one process, given any of its threads, and opens no pidfd. False if there is none. */
bool member_read(struct member *member, pid_t pid);

/* The wait status of one that has ended, or STATUS_UNKNOWN. */
int member_status(const struct member *member);

int tree_open(struct tree *tree, pid_t root);
void tree_close(struct tree *tree);

/* Adds new descendants, and reads every member again. */
int tree_look(struct tree *tree);
void tree_remove(struct tree *tree, struct member *member);

/* These give NULL for none. The second takes a PID of `neighbour`'s namespace. */
struct member *tree_find(const struct tree *tree, pid_t pid);
struct member *tree_find_beside(const struct tree *tree, const struct member *neighbour,
				int64_t own_pid);
