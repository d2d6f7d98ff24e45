#include "support/child.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/os/sysfile.h"
#include "support/files.h"
#include "support/test.h"

static bool is_child;

bool child_is_self(void)
{
	return is_child;
}

pid_t child_fork(void)
{
	static const int caught_by_cmocka[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS };
	pid_t pid;

	fflush(NULL);
	pid = fork();
	require(pid >= 0);
	if (pid)
		return pid;
	is_child = true;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("CMOCKA_TEST_ABORT", "1", true);
	for (size_t i = 0; i < ARRAY_SIZE(caught_by_cmocka); i++)
		signal(caught_by_cmocka[i], SIG_DFL);
	return 0;
}

void child_join(pid_t pid)
{
	int status;

	require(waitpid(pid, &status, 0) == pid);
	if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SKIPPED)
		skip_because(NULL);
	if (status)
		fail_test("the child %s", status_phrase(status).text);
}

void child_await_stop(pid_t pid)
{
	siginfo_t info;

	require(waitid(P_PID, (id_t)pid, &info, WSTOPPED | WEXITED | WNOWAIT) == 0);
	if (info.si_code != CLD_STOPPED)
		child_join(pid);
	require(waitid(P_PID, (id_t)pid, &info, WSTOPPED) == 0);
}

void child_kill(pid_t pid)
{
	require(kill(pid, SIGKILL) == 0 && waitpid(pid, NULL, 0) == pid);
}

pid_t child_fork_stopped(const char *name)
{
	pid_t pid = child_fork();

	if (pid == 0) {
		prctl(PR_SET_NAME, name);
		raise(SIGSTOP);
	} else {
		child_await_stop(pid);
	}
	return pid;
}

pid_t child_start_idle(const char *name)
{
	pid_t pid = child_fork_stopped(name);

	if (pid == 0)
		_exit(0);
	return pid;
}

bool child_fork_and_join(void)
{
	pid_t pid = child_fork();

	if (pid)
		child_join(pid);
	return pid == 0;
}

struct outcome ringfeed(const char *format, ...)
{
	char *arguments[64] = { (char *)built("ringfeed") };
	char line[8192];
	char *rest = line;
	va_list list;
	int status;
	pid_t pid;

	va_start(list, format);
	vsnprintf(line, sizeof(line), format, list);
	va_end(list);
	for (size_t count = 1; rest && count < ARRAY_SIZE(arguments) - 1;
	     count += arguments[count] != NULL) {
		arguments[count] = strsep(&rest, " ");
		arguments[count] = *arguments[count] ? arguments[count] : NULL;
	}
	pid = child_fork();
	if (pid == 0) {
		unsetenv("RINGFEED_SERVER");
		require(chdir(scratch("")) == 0 && freopen(".out", "w", stdout) &&
			freopen(".err", "w", stderr));
		execv(arguments[0], arguments);
		_exit(127);
	}
	require(waitpid(pid, &status, 0) == pid);
	return (struct outcome){ WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
				 read_text(scratch(".out")), read_text(scratch(".err")) };
}

struct pids children_of(pid_t parent)
{
	struct pids children = { 0 };
	char list[1024];
	char name[64];
	const char *at = list;
	uint64_t pid;

	snprintf(name, sizeof(name), "%d/task/%d/children", parent, parent);
	sysfile_read("/proc", name, list, sizeof(list));
	for (; children.count < ARRAY_SIZE(children.at) && text_take_number(&at, &pid);
	     at += *at == ' ')
		children.at[children.count++] = (pid_t)pid;
	return children;
}

enum process_state state_of(pid_t pid)
{
	scoped_fd int pidfd = process_open(pid);

	return pidfd < 0 ? PROCESS_UNKNOWN : process_state(pidfd);
}

bool signal_child_of(pid_t parent, pid_t pid, int signal)
{
	scoped_fd int pidfd = process_open(pid);
	char status[1024];
	char name[64];

	snprintf(name, sizeof(name), "%d/status", pid);
	if (pidfd < 0 || !sysfile_read("/proc", name, status, sizeof(status)) ||
	    sysfile_value(status, "PPid", 0) != (uint64_t)parent || process_await(pidfd, 0))
		return false;
	process_signal(pidfd, signal);
	return true;
}

const char *proc_text(pid_t pid, const char *name)
{
	return read_text(text("/proc/%d/%s", pid, name));
}

size_t count_descriptors(pid_t pid)
{
	char path[64];
	size_t count = 0;
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	folder = opendir(path);
	require(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count;
}

size_t count_occurrences(const char *haystack, const char *needle)
{
	const char *end = haystack + strlen(haystack);
	size_t count = 0;

	for (const char *at = haystack;
	     (at = memmem(at, (size_t)(end - at), needle, strlen(needle))); at++)
		count++;
	return count;
}

void block_io_uring(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_io_uring_setup, 0, 2),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_io_uring_register, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ ARRAY_SIZE(filter), filter }) == 0);
}

void enter_mount_namespace(void)
{
	if (unshare(CLONE_NEWNS) < 0)
		skip_because("mounting needs CAP_SYS_ADMIN");
	require(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
}

void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	/* Or root would have them all again after exec. */
	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	/* Root keeps its way into a checkout that belongs to someone else. */
	require(syscall(SYS_capget, &header, sets) == 0);
	sets[0].effective = sets[0].permitted &= 1U << CAP_DAC_OVERRIDE;
	sets[0].inheritable = 0;
	memset(&sets[1], 0, sizeof(sets[1]));
	require(syscall(SYS_capset, &header, sets) == 0);
}
