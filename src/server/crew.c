#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/memfd.h"
#include "base/process.h"
#include "server/server.h"
#include "worker/worker.h"

static int on_message(struct server *server, struct peer *peer, struct message *message)
{
	struct worker *worker = (struct worker *)peer;
	uint64_t slot;

	switch (message->type) {
	case MESSAGE_NEED:
		return schedule_on_need(server, worker, message);
	case MESSAGE_RECEIPT:
		server->crew.seats.at[worker->seat].false_starts = 0;
		return schedule_on_receipt(server, worker, message);
	case MESSAGE_UNMAPPED:
		return unread_value(&message->body, &slot) < 0
			       ? -EPROTO
			       : ledger_unmapped(server, slot, worker);
	default:
		return fail_protocol("a message that no worker sends");
	}
}

/* Losing a worker costs milliseconds; losing the trainer costs the job. */
static void volunteer_for_oom_kill(void)
{
	scoped_fd int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		write_fully(fd, "1000", 4);
}

static void close_servers_descriptors(const file_vec *files, int socket)
{
	scoped_free int *keep = calloc(files->count + 1, sizeof(int));

	if (!keep)
		_exit(EXIT_FAILURE);
	for (size_t i = 0; i < files->count; i++)
		keep[i] = files->at[i].stand_in_fd;
	keep[files->count] = socket;
	process_close_others(keep, files->count + 1);
}

_Noreturn static void become_worker(const struct server *server, const struct worker *worker,
				    pid_t parent, int socket)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	prctl(PR_SET_NAME, WORKER_NAME);
	close_servers_descriptors(&server->workload.dataset.files, socket);
	/* If one kill freed too little, the kernel has to be able to reach the real culprit. */
	if (!server->crew.seats.at[worker->seat].after_oom_kill)
		volunteer_for_oom_kill();
	worker_run(&server->workload, socket, worker->progress);
}

static void worker_free(struct worker *worker)
{
	channel_close(&worker->peer.channel);
	close_fd(&worker->pidfd);
	if (worker->progress != MAP_FAILED)
		munmap(worker->progress, sizeof(*worker->progress));
	free(worker->offence);
	free(worker);
}

/* Signals wait for the child's handlers, which are what tell a crash from a signal sent to it. */
static pid_t fork_with_signals_blocked(void)
{
	sigset_t all, before;
	pid_t pid;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	pid = fork();
	if (pid != 0)
		sigprocmask(SIG_SETMASK, &before, NULL);
	return pid;
}

static int fork_worker(struct server *server, struct worker *worker)
{
	scoped_fd int theirs = -1;
	pid_t parent = getpid();
	int sockets[2];
	int err;

	worker->progress = mmap(NULL, sizeof(*worker->progress), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (worker->progress == MAP_FAILED ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return fail_errno("cannot start a worker");
	worker->peer.channel.fd = sockets[0];
	theirs = sockets[1];
	progress_at(worker->progress, NO_SAMPLE, NO_FILE);
	watch_join_thread(&server->watch);
	worker->pid = fork_with_signals_blocked();
	if (worker->pid == 0)
		become_worker(server, worker, parent, theirs);
	if (worker->pid < 0)
		return fail_errno("cannot fork a worker");
	madvise(worker->progress, sizeof(*worker->progress), MADV_DONTFORK);

	worker->pidfd = process_open(worker->pid);
	err = worker->pidfd < 0 ? worker->pidfd : peer_join(&worker->peer, server->epoll);
	if (err == 0)
		err = watch_child(&server->watch, worker->pid, worker->pidfd);
	if (err < 0) {
		peer_close(&worker->peer, server->epoll);
		kill(worker->pid, SIGKILL);
		waitpid(worker->pid, NULL, 0);
	}
	return err;
}

int crew_fill(struct server *server, unsigned seat)
{
	struct crew *crew = &server->crew;
	struct worker *worker;
	int err = vec_reserve(&crew->workers, crew->workers.count + 1);

	worker = err < 0 ? NULL : malloc(sizeof(*worker));
	if (!worker)
		return fail_no_memory();
	*worker = (struct worker){ .peer.on_message = on_message, .seat = seat, .pidfd = -1 };
	channel_init(&worker->peer.channel, -1);
	patience_reset(&worker->patience, now_ns());
	err = fork_worker(server, worker);
	if (err < 0) {
		worker_free(worker);
		return err;
	}
	crew->workers.at[crew->workers.count++] = worker;
	crew->seats.at[seat].worker = worker;
	return 0;
}

int crew_start(struct server *server)
{
	int err = 0;

	for (unsigned seat = 0; err == 0 && seat < server->workload.options.workers; seat++) {
		err = vec_push(&server->crew.seats, (struct seat){ 0 });
		if (err == 0)
			err = crew_fill(server, seat);
	}
	return err;
}

struct worker *crew_find(const struct crew *crew, pid_t pid)
{
	vec_each (worker, &crew->workers)
		if ((*worker)->pid == pid)
			return *worker;
	return NULL;
}

void crew_dismiss(struct server *server, struct worker *worker)
{
	process_signal(worker->pidfd, SIGKILL);
	worker->state = WORKER_DYING;
	patience_reset(&worker->patience, now_ns());
	peer_close(&worker->peer, server->epoll);
	server->crew.seats.at[worker->seat].worker = NULL;
	while (ledger_retire_idle(server, worker))
		;
}

void crew_forget(struct server *server, struct worker *worker)
{
	struct worker **entry = server->crew.workers.at;

	while (*entry != worker)
		entry++;
	vec_remove(&server->crew.workers, entry);
	ledger_forget_owner(server, worker);
	worker_free(worker);
}

void crew_kill(struct crew *crew)
{
	vec_each (worker, &crew->workers)
		process_signal((*worker)->pidfd, SIGKILL);
}

void crew_reap(struct crew *crew, uint64_t deadline)
{
	vec_each (worker, &crew->workers) {
		if (process_await((*worker)->pidfd,
				  (*worker)->state == WORKER_ABANDONED ? 0 : deadline))
			process_reap((*worker)->pidfd);
		worker_free(*worker);
	}
	vec_free(&crew->workers);
	vec_free(&crew->seats);
}
