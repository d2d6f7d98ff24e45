#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "server/server.h"
#include "wire/opening.h"
#include "worker/worker.h"
#include "worker/zygote.h"

static int on_message(struct server *server, struct peer *peer, struct message *message)
{
	struct worker *worker = (struct worker *)peer;
	uint64_t slot;

	switch (message->type) {
	case MESSAGE_NEED:
		return schedule_on_need(server, worker, message);
	case MESSAGE_RECEIPT:
		server->pool.entries.at[worker->id].false_starts = 0;
		worker->has_answered = true;
		return schedule_on_receipt(server, worker, message);
	case MESSAGE_UNMAPPED:
		return unread_value(&message->body, &slot) < 0
			       ? -EPROTO
			       : slot_table_unmapped(server, slot, worker);
	default:
		return fail_protocol("a message that no worker sends");
	}
}

static void close_servers_descriptors(const file_vec *files, int socket)
{
	scoped_free int *keep = calloc(files->count + 1, sizeof(int));

	if (!keep)
		_exit(EXIT_FAILURE);
	for (size_t i = 0; i < files->count; i++)
		keep[i] = files->at[i].copy_fd;
	keep[files->count] = socket;
	process_close_others(keep, files->count + 1);
}

_Noreturn static void become_worker(const struct server *server, const struct worker *worker,
				    pid_t parent, int socket)
{
	struct channel channel;

	worker_begin(parent, server->pool.entries.at[worker->id].after_oom_kill);
	if (server->remote->address)
		remote_join(server->remote, server->remote->address);
	close_servers_descriptors(&server->workload.dataset.files, socket);
	channel_init(&channel, socket);
	worker_run(&server->workload, &channel, worker->progress, NULL, 0);
}

static void worker_free(struct worker *worker)
{
	channel_close(&worker->peer.channel);
	close_fd(&worker->pidfd);
	if (worker->progress != MAP_FAILED)
		munmap(worker->progress, WORKER_PAGE_SIZE);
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

static int fork_own_worker(struct server *server, struct worker *worker, int socket)
{
	pid_t parent = getpid();

	watch_join_thread(&server->watch);
	worker->pid = fork_with_signals_blocked();
	if (worker->pid == 0)
		become_worker(server, worker, parent, socket);
	return worker->pid < 0 ? fail_errno("cannot fork a worker") : 0;
}

/* It inherits nothing of the server's, so it is sent what it needs. Takes both descriptors. */
static int have_zygote_fork(struct server *server, struct worker *worker, int socket, int page)
{
	struct wire_worker id = { worker->id, server->pool.entries.at[worker->id].after_oom_kill,
				  server->remote->address };
	const byte_vec *opening = &server->zygote.opening;

	channel_queue(&worker->peer.channel,
		      (struct outgoing){ MESSAGE_WORKER, &id, sizeof(id), .fd = &page });
	handoff_queue(&worker->peer.channel, &server->zygote.handoff);
	channel_queue(&worker->peer.channel,
		      (struct outgoing){ MESSAGE_OPEN, opening->at, opening->count });
	/* It can start on these while the next is being forked. The loop sends any rest. */
	channel_flush(&worker->peer.channel);
	worker->pid = zygote_link_fork(&server->zygote, socket);
	return MIN(worker->pid, 0);
}

static int fork_worker(struct server *server, struct worker *worker)
{
	scoped_fd int page = server->zygote.pid ? memfd_make("ringfeed-progress", WORKER_PAGE_SIZE)
						: -1;
	scoped_fd int theirs = -1;
	int sockets[2];
	int err;

	if (server->zygote.pid && page < 0)
		return page;
	worker->progress = mmap(NULL, WORKER_PAGE_SIZE, PROT_READ | PROT_WRITE,
				MAP_SHARED | (page < 0 ? MAP_ANONYMOUS : 0), page, 0);
	if (worker->progress == MAP_FAILED ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return fail_errno("cannot start a worker");
	worker->peer.channel.fd = sockets[0];
	theirs = sockets[1];
	progress_at(worker->progress, NO_SAMPLE, NO_FILE);
	err = page < 0 ? fork_own_worker(server, worker, theirs)
		       : have_zygote_fork(server, worker, take_fd(&theirs), take_fd(&page));
	if (err < 0)
		return err;
	madvise(worker->progress, WORKER_PAGE_SIZE, MADV_DONTFORK);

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

int pool_fill(struct server *server, unsigned id)
{
	struct worker_pool *pool = &server->pool;
	struct worker *worker;
	int err = vec_reserve(&pool->workers, pool->workers.count + 1);

	worker = err < 0 ? NULL : malloc(sizeof(*worker));
	if (!worker)
		return fail_no_memory();
	*worker = (struct worker){
		.peer.on_message = on_message, .id = id, .pidfd = -1, .progress = MAP_FAILED
	};
	channel_init(&worker->peer.channel, -1);
	patience_reset(&worker->patience, now_ns());
	err = fork_worker(server, worker);
	if (err < 0) {
		worker_free(worker);
		return err;
	}
	pool->workers.at[pool->workers.count++] = worker;
	pool->entries.at[id].worker = worker;
	return 0;
}

int pool_start(struct server *server)
{
	int err = 0;

	for (unsigned id = 0; err == 0 && id < server->workload.options.workers; id++) {
		err = vec_push(&server->pool.entries, (struct pool_entry){ 0 });
		if (err == 0)
			err = pool_fill(server, id);
	}
	return err;
}

struct worker *pool_find(const struct worker_pool *pool, pid_t pid)
{
	vec_each (worker, &pool->workers)
		if ((*worker)->pid == pid)
			return *worker;
	return NULL;
}

void pool_dismiss(struct server *server, struct worker *worker)
{
	process_signal(worker->pidfd, SIGKILL);
	worker->state = WORKER_DYING;
	patience_reset(&worker->patience, now_ns());
	peer_close(&worker->peer, server->epoll);
	server->pool.entries.at[worker->id].worker = NULL;
	while (slot_table_retire_idle(server, worker))
		;
}

void pool_forget(struct server *server, struct worker *worker)
{
	struct worker **entry = server->pool.workers.at;

	while (*entry != worker)
		entry++;
	vec_remove(&server->pool.workers, entry);
	slot_table_forget_owner(server, worker);
	worker_free(worker);
}

void pool_kill(struct worker_pool *pool)
{
	vec_each (worker, &pool->workers)
		process_signal((*worker)->pidfd, SIGKILL);
}

void pool_reap(struct worker_pool *pool, uint64_t deadline)
{
	vec_each (worker, &pool->workers) {
		if (process_await((*worker)->pidfd,
				  (*worker)->state == WORKER_ABANDONED ? 0 : deadline))
			process_reap((*worker)->pidfd);
		worker_free(*worker);
	}
	vec_free(&pool->workers);
	vec_free(&pool->entries);
}
