#include "base/os/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/os/reaper.h"

static int plan_descriptors(posix_spawn_file_actions_t *actions, int socket)
{
	int err = posix_spawn_file_actions_adddup2(actions, socket, SERVER_SOCKET_FD);

	/* The server's next file would take the place of a closed standard stream. */
	for (int fd = STDIN_FILENO; !err && fd <= STDERR_FILENO; fd++)
		if (fd == STDIN_FILENO || fcntl(fd, F_GETFD) != 0)
			err = posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
	/* The server closes the rest, since not every C library can here. */
	return err;
}

static int spawn(const char *executable, const char *subcommand, int socket, pid_t *pid)
{
	char *const arguments[] = { (char *)"ringfeed", (char *)subcommand, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int err;

	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	err = plan_descriptors(&actions, socket);
	if (!err)
		err = posix_spawn(pid, executable, &actions, &attributes, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return err ? fail(err, "cannot run the server, %s: %s", executable, strerror(err)) : 0;
}

int server_spawn(const char *executable, const char *subcommand, struct server_process *process)
{
	scoped_fd int ours = -1;
	scoped_fd int theirs = -1;
	int sockets[2];
	int err;

	reaper_sweep();
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return fail_errno("cannot make a socket for the server");
	ours = sockets[0];
	theirs = sockets[1];
	err = spawn(executable, subcommand, theirs, &process->pid);
	if (err < 0)
		return err;
	/* The server waits for our first message, so its PID can't have been reused yet. */
	err = process_open(process->pid);
	if (err < 0 && err != -ESRCH) {
		kill(process->pid, SIGKILL);
		waitpid(process->pid, NULL, 0);
	}
	if (err < 0)
		return err;
	process->pidfd = err;
	return take_fd(&ours);
}

int server_reap(struct server_process *process, uint64_t deadline)
{
	if (process->pidfd < 0)
		return STATUS_UNKNOWN;
	return reaper_take(take_fd(&process->pidfd), deadline);
}
