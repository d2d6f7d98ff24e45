#include "cli/top/tree.h"

#include <dirent.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/sysfile.h"
#include "cli/output.h"
#include "io/listing.h"

/* Of /proc/PID/stat, numbered as proc(5) does. */
enum stat_field {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_USER_TICKS = 14,
	STAT_SYSTEM_TICKS = 15,
	STAT_STARTED_TICKS = 22,
	STAT_EXIT_CODE = 52,
};

struct stat_line {
	char name[PROCESS_NAME_SIZE];
	char state;
	uint64_t fields[STAT_EXIT_CODE + 1];
};

/* Linux 6.15's struct pidfd_info, which few systems' headers have yet. */
struct exit_query {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t status;
};

#define EXIT_QUERY _IOWR(0xff, 11, struct exit_query)
#define EXIT_QUERY_STATUS 8

struct descent {
	pid_t pid, parent;
};

static bool read_stat(pid_t pid, struct stat_line *line)
{
	const char *name;
	char text[2048];
	char *at;

	sysfile_read(phrase_of("/proc/%d", pid).text, "stat", text, sizeof(text));
	name = strchr(text, '(');
	at = strrchr(text, ')');
	if (!name || !at || strlen(at) < 3)
		return false;
	snprintf(line->name, sizeof(line->name), "%.*s", (int)(at - name - 1), name + 1);
	line->state = at[2];
	at += 3;
	for (size_t field = STAT_STATE + 1; field < ARRAY_SIZE(line->fields); field++)
		line->fields[field] = strtoull(at, &at, 10);
	return true;
}

static pid_t innermost_pid(const char *status, pid_t otherwise)
{
	const char *line = strstr(status, "\nNSpid:\t");
	const char *last = line ? memrchr(line + 1, '\t', strcspn(line + 1, "\n")) : NULL;

	return last ? (pid_t)strtol(last, NULL, 10) : otherwise;
}

static bool refresh(struct member *member)
{
	struct phrase folder = phrase_of("/proc/%d", member->pid);
	uint64_t now = now_ns();
	struct stat_line line;
	struct stat namespace;
	char status[8192];
	uint64_t ticks;

	if (!read_stat(member->pid, &line) ||
	    (member->looked_at && member->started_ticks != line.fields[STAT_STARTED_TICKS]))
		return false;
	ticks = line.fields[STAT_USER_TICKS] + line.fields[STAT_SYSTEM_TICKS];
	if (member->looked_at && now > member->looked_at)
		member->cpus = (double)(ticks - member->cpu_ticks) / (double)sysconf(_SC_CLK_TCK) /
			       to_seconds(now - member->looked_at);
	member->cpu_ticks = ticks;
	member->looked_at = now;
	member->started_ticks = line.fields[STAT_STARTED_TICKS];
	member->parent = (pid_t)line.fields[STAT_PARENT];
	memcpy(member->name, line.name, sizeof(member->name));

	sysfile_read(folder.text, "status", status, sizeof(status));
	member->resident_bytes = sysfile_value(status, "VmRSS", 0) * KIB;
	member->shared_bytes = sysfile_value(status, "RssShmem", 0) * KIB;
	member->own_pid = innermost_pid(status, member->pid);
	member->is_readable = stat(path_join(folder.text, "ns/pid").text, &namespace) == 0;
	if (member->is_readable)
		member->pid_namespace = namespace.st_ino;
	return true;
}

bool member_read(struct member *member, pid_t pid)
{
	char status[512];

	sysfile_read(phrase_of("/proc/%d", pid).text, "status", status, sizeof(status));
	*member = (struct member){ .pid = (pid_t)sysfile_value(status, "Tgid", 0),
				   .pidfd = -1,
				   .probed_status = STATUS_UNKNOWN };
	return member->pid && refresh(member);
}

/* A zombie shows its status in /proc. Once it is reaped, only a recent kernel remembers. */
int member_status(const struct member *member)
{
	struct exit_query query = { .mask = EXIT_QUERY_STATUS };
	struct stat_line line;

	if (member->is_readable && read_stat(member->pid, &line) && line.state == 'Z' &&
	    line.fields[STAT_STARTED_TICKS] == member->started_ticks)
		return (int)line.fields[STAT_EXIT_CODE];
	if (ioctl(member->pidfd, EXIT_QUERY, &query) == 0 && query.mask & EXIT_QUERY_STATUS)
		return query.status;
	return STATUS_UNKNOWN;
}

/* Inserts it after `parent` and its descendants. Returns 1, or 0 if it has ended. */
static int admit(struct tree *tree, pid_t pid, const struct member *parent)
{
	scoped_fd int pidfd = process_open(pid);
	size_t place = parent ? (size_t)(parent - tree->members.at) + 1 : 0;
	struct member member;

	if (pidfd < 0)
		return pidfd == -ESRCH || pidfd == -EINVAL || pidfd == -ENOENT ? 0 : pidfd;
	if (!member_read(&member, pid) || process_await(pidfd, 0) ||
	    (parent && member.parent != parent->pid))
		return 0;
	member.depth = parent ? parent->depth + 1 : 0;
	while (place < tree->members.count && tree->members.at[place].depth >= member.depth)
		place++;
	if (vec_reserve(&tree->members, tree->members.count + 1) < 0)
		return -ENOMEM;
	member.pidfd = take_fd(&pidfd);
	member.state = process_state(member.pidfd);
	memmove(tree->members.at + place + 1, tree->members.at + place,
		(tree->members.count++ - place) * sizeof(member));
	tree->members.at[place] = member;
	return 1;
}

/* Every process is read, since not every kernel has the files that list children. */
static int admit_descendants(struct tree *tree)
{
	VEC(struct descent) strangers = { 0 };
	DIR *proc = opendir("/proc");
	size_t count_before;
	int err = 0;

	if (!proc)
		return fail_errno("cannot list /proc");
	for (const struct dirent *entry; err == 0 && (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		struct stat_line line;

		if (pid > 0 && pid != getpid() && !tree_find(tree, pid) && read_stat(pid, &line))
			err = vec_push(&strangers,
				       (struct descent){ pid, (pid_t)line.fields[STAT_PARENT] });
	}
	closedir(proc);
	/* PIDs wrap around, so a child may be listed before its parent. */
	do {
		count_before = tree->members.count;
		vec_each (stranger, &strangers) {
			const struct member *parent = tree_find(tree, stranger->parent);

			if (parent && err >= 0) {
				err = admit(tree, stranger->pid, parent);
				stranger->parent = 0;
			}
		}
	} while (tree->members.count > count_before);
	vec_free(&strangers);
	return MIN(err, 0);
}

int tree_open(struct tree *tree, pid_t root)
{
	int result = admit(tree, root, NULL);

	if (result == 0)
		return fail(ESRCH, "process %d has already ended", root);
	return result < 0 ? result : admit_descendants(tree);
}

void tree_close(struct tree *tree)
{
	vec_each (member, &tree->members)
		close(member->pidfd);
	vec_free(&tree->members);
}

int tree_look(struct tree *tree)
{
	vec_each (member, &tree->members)
		if (!process_await(member->pidfd, 0) && refresh(member))
			member->state = process_state(member->pidfd);
	return admit_descendants(tree);
}

void tree_remove(struct tree *tree, struct member *member)
{
	close(member->pidfd);
	vec_remove(&tree->members, member);
}

struct member *tree_find(const struct tree *tree, pid_t pid)
{
	vec_each (member, &tree->members)
		if (member->pid == pid)
			return member;
	return NULL;
}

struct member *tree_find_beside(const struct tree *tree, const struct member *neighbour,
				int64_t own_pid)
{
	vec_each (member, &tree->members)
		if (member->own_pid == own_pid && member->pid_namespace == neighbour->pid_namespace)
			return member;
	return NULL;
}
