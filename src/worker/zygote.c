#include "worker/zygote.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/process.h"
#include "wire/opening.h"
#include "worker/numa.h"
#include "worker/worker.h"

#define TIME_FOR_WORKERS_TO_DIE SECOND

struct zygote {
	const struct interpreter *interpreter;
	struct channel channel;
	VEC(pid_t) workers; /* not yet reaped */
};

static void absorb(int signal)
{
}

void zygote_absorb_job_signals(void)
{
	const struct sigaction action = { .sa_handler = absorb, .sa_flags = SA_RESTART };

	for (size_t i = 0; i < ARRAY_SIZE(job_signals); i++)
		sigaction(job_signals[i], &action, NULL);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
}

void zygote_remove_openmp_file(pid_t pid)
{
	char path[80];

	snprintf(path, sizeof(path), "/dev/shm/__KMP_REGISTERED_LIB_%d_%u", pid, getuid());
	unlink(path);
}

static int await_message(struct channel *channel, struct message **message)
{
	int result;

	while ((result = channel_next(channel, message)) == 0)
		if ((result = channel_receive(channel, true)) < 0)
			break;
	return MIN(result, 0);
}

static int receive_id(struct channel *channel, struct wire_worker *own, struct progress **progress,
		      int *page)
{
	struct message *message;
	int err = await_message(channel, &message);

	if (err < 0 || (err = unread_value(&message->body, own)) < 0)
		return err;
	*page = take_fd(&message->fd);
	*progress = mmap(NULL, WORKER_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, *page, 0);
	return *progress == MAP_FAILED || lseek(*page, WORKER_STACK_AT, SEEK_SET) < 0 ? -EPROTO : 0;
}

static void heartbeat(void *progress, const char *path, uint64_t done, uint64_t total)
{
	progress_heartbeat(progress);
}

static int open_workload(struct channel *channel, struct workload *workload,
			 struct progress *progress, uint64_t fetcher)
{
	scoped(remote_close) struct remote *remote = NULL;
	static byte_vec request; /* the options point into it for as long as the worker lives */
	scoped(sources_free) source_vec sources = { 0 };
	scoped(handoff_free) struct handoff handoff = { 0 };
	struct rf_options options;
	struct message *message;
	struct unread body;
	int err;

	while ((err = await_message(channel, &message)) == 0 && message->type == MESSAGE_HANDED &&
	       (err = handoff_receive(&handoff, message)) == 0)
		;
	/* A worker's own loader inherits the first. */
	request = (byte_vec){ 0 };
	if (err < 0 || (err = bytes_append(&request, message->body.data, message->body.size)) < 0)
		return err;
	body = (struct unread){ request.at, request.count };
	err = options_decode(&body, &options);
	if (err < 0 || (err = sources_decode(&body, &sources)) < 0 ||
	    (err = remote_open(&options, &remote)) < 0)
		return err;
	if (fetcher)
		remote_join(remote, fetcher);
	return workload_open(workload, &sources,
			     &(struct opener){ &options, .working_on = heartbeat,
					       .context = progress, .handed = &handoff,
					       .remote = remote },
			     1);
}

_Noreturn static void become_worker(struct zygote *zygote, pid_t parent, int socket)
{
	struct workload workload = { 0 };
	struct progress *progress;
	struct channel channel;
	struct wire_worker own;
	int page, err;

	channel_close(&zygote->channel);
	channel_init(&channel, socket);
	if (receive_id(&channel, &own, &progress, &page) < 0)
		_exit(EXIT_FAILURE);
	worker_begin(parent, own.after_oom_kill);
	err = open_workload(&channel, &workload, progress, own.fetcher);
	numa_follow_gpu(&workload.options);
	if (err == 0)
		err = zygote->interpreter->start(own.number, (unsigned)workload.options.workers,
						 progress, page);
	worker_run(&workload, &channel, progress, &zygote->interpreter->external, err);
}

static int fork_worker(struct zygote *zygote, struct message *message)
{
	scoped_fd int socket = take_fd(&message->fd);
	pid_t parent = getpid();
	int64_t pid;

	if (socket < 0 || vec_reserve(&zygote->workers, zygote->workers.count + 1) < 0)
		return -EPROTO;
	pid = zygote->interpreter->fork();
	if (pid == 0)
		become_worker(zygote, parent, socket);
	if (pid > 0)
		zygote->workers.at[zygote->workers.count++] = (pid_t)pid;
	else
		pid = negative_errno();
	channel_queue_value(&zygote->channel, MESSAGE_ANSWER, pid);
	return 0;
}

/* It is asked only once the worker has ended, which keeps the PID from being reused until then. */
static int reap_worker(struct zygote *zygote, struct message *message)
{
	int64_t pid, answer = STATUS_UNKNOWN;
	int status;

	if (unread_value(&message->body, &pid) < 0)
		return -EPROTO;
	vec_each (worker, &zygote->workers) {
		if (*worker != pid)
			continue;
		zygote_remove_openmp_file(*worker);
		if (waitpid(*worker, &status, WNOHANG) > 0) {
			answer = status;
			vec_remove(&zygote->workers, worker);
		}
		break;
	}
	channel_queue_value(&zygote->channel, MESSAGE_ANSWER, answer);
	return 0;
}

/* Otherwise they would be left for PID 1, which in a container may never reap. */
static void end_workers(const struct zygote *zygote)
{
	uint64_t deadline = now_ns() + TIME_FOR_WORKERS_TO_DIE;

	vec_each (worker, &zygote->workers)
		kill(*worker, SIGKILL);
	vec_each (worker, &zygote->workers) {
		scoped_fd int pidfd = process_open(*worker);
		bool has_ended = pidfd >= 0 && process_await(pidfd, deadline);

		zygote_remove_openmp_file(*worker);
		if (has_ended)
			process_reap(pidfd);
	}
}

static int await_request(struct channel *channel, int interrupt, struct message **message)
{
	struct pollfd fds[] = { { channel->fd, POLLIN }, { interrupt, POLLIN } };
	int result;

	while ((result = channel_next(channel, message)) == 0) {
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[1].revents)
			return -EINTR;
		if ((result = channel_receive(channel, false)) < 0)
			break;
	}
	return MIN(result, 0);
}

void zygote_serve(int socket, int interrupt, const struct interpreter *interpreter)
{
	struct zygote zygote = { interpreter };
	int64_t pid = getpid();
	struct message *message;
	int err = 0;

	prctl(PR_SET_NAME, "ringfeed-zygote");
	channel_init(&zygote.channel, socket);
	hello_queue(&zygote.channel);
	channel_queue_value(&zygote.channel, MESSAGE_ANSWER, pid);
	while (err == 0 && channel_flush(&zygote.channel) == 0 &&
	       await_request(&zygote.channel, interrupt, &message) == 0)
		err = (message->type == MESSAGE_FORK ? fork_worker : reap_worker)(&zygote, message);
	channel_close(&zygote.channel);
	end_workers(&zygote);
	vec_free(&zygote.workers);
	zygote_remove_openmp_file(getpid());
}
