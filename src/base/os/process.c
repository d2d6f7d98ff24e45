#include "base/os/process.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/os/sysfile.h"

/* P_PIDFD, which glibc names only from 2.36. */
#define ID_IS_PIDFD ((idtype_t)3)

int process_open(pid_t pid)
{
	int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);

	/* A kernel never answers EPERM itself, and a sandbox's own version number says nothing. */
	if (pidfd < 0 && (errno == ENOSYS || errno == EPERM))
		return fail(
			errno,
			"pidfd_open, which supervises workers, is missing or blocked here (%s), "
			"as under older gVisor or a seccomp profile; use workers=0, or see "
			"ringfeed doctor",
			strerror(errno));
	return pidfd < 0 ? fail_errno("cannot watch process %d", pid) : pidfd;
}

void process_signal(int pidfd, int signal)
{
	syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
}

bool process_await(int pidfd, uint64_t deadline)
{
	struct pollfd ended = { .fd = pidfd, .events = POLLIN };
	int ready;

	do
		ready = poll(&ended, 1, milliseconds_until(deadline));
	while (ready < 0 && errno == EINTR);
	return ready > 0;
}

bool process_is_held(int pidfd)
{
	siginfo_t info = { 0 };

	return waitid(ID_IS_PIDFD, (id_t)pidfd, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       !info.si_pid;
}

int process_reap(int pidfd)
{
	siginfo_t info = { 0 };

	if (waitid(ID_IS_PIDFD, (id_t)pidfd, &info, WEXITED | WNOHANG) < 0 || !info.si_pid)
		return STATUS_UNKNOWN;
	return info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
}

struct phrase status_phrase(int status)
{
	if (status == STATUS_UNKNOWN)
		return phrase_of("ended");
	if (WIFSIGNALED(status))
		return phrase_of("was killed by %s", signal_phrase(WTERMSIG(status)).text);
	return phrase_of("exited with status %d", WEXITSTATUS(status));
}

static enum process_state thread_state(const char *tasks, const char *thread)
{
	const char *name_end;
	char name[NAME_MAX + 8];
	char text[512];

	snprintf(name, sizeof(name), "%s/stat", thread);
	sysfile_read(tasks, name, text, sizeof(text));
	name_end = strrchr(text, ')');
	switch (name_end && name_end[1] ? name_end[2] : '?') {
	case 'R':
		return PROCESS_RUNNING;
	case 'S':
		return PROCESS_SLEEPING;
	case 'D':
		return PROCESS_DISK_WAIT;
	case 'T':
	case 't':
		return PROCESS_STOPPED;
	default:
		return PROCESS_UNKNOWN;
	}
}

enum process_state process_state(int pidfd)
{
	enum process_state state = PROCESS_UNKNOWN;
	const struct dirent *thread;
	char text[512];
	struct phrase tasks;
	DIR *threads;

	/* fdinfo gives the PID that this /proc knows, which may be another namespace's. */
	sysfile_read("/proc/self/fdinfo", phrase_of("%d", pidfd).text, text, sizeof(text));
	tasks = phrase_of("/proc/%lu/task", sysfile_value(text, "Pid", 0));
	threads = opendir(tasks.text);
	if (!threads)
		return state;
	while ((thread = readdir(threads))) {
		enum process_state one = thread->d_name[0] == '.'
						 ? PROCESS_UNKNOWN
						 : thread_state(tasks.text, thread->d_name);

		state = MAX(state, one);
	}
	closedir(threads);
	return state;
}

const char *process_state_name(enum process_state state)
{
	static const char *const names[] = {
		[PROCESS_UNKNOWN] = "in an unknown state",
		[PROCESS_RUNNING] = "running",
		[PROCESS_SLEEPING] = "sleeping",
		[PROCESS_DISK_WAIT] = "in disk wait",
		[PROCESS_STOPPED] = "stopped",
	};

	return names[state];
}

void process_raise_descriptor_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static void close_between(unsigned first, unsigned last)
{
	const struct dirent *entry;
	DIR *open_fds;

	if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
		return;
	/* Before Linux 5.9, or under an old seccomp profile. */
	open_fds = opendir("/proc/self/fd");
	if (!open_fds)
		return;
	while ((entry = readdir(open_fds))) {
		const char *name = entry->d_name;
		uint64_t fd;

		if (text_take_number(&name, &fd) && fd >= first && fd <= last &&
		    (int)fd != dirfd(open_fds))
			close((int)fd);
	}
	closedir(open_fds);
}

static int compare_fds(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

void process_close_others(int *keep, size_t count)
{
	unsigned first = STDERR_FILENO + 1;

	qsort(keep, count, sizeof(*keep), compare_fds);
	for (size_t i = 0; i < count; i++) {
		if (keep[i] < (int)first)
			continue;
		close_between(first, (unsigned)keep[i] - 1);
		first = (unsigned)keep[i] + 1;
	}
	close_between(first, UINT32_MAX);
}
