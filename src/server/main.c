/* A private server's life: tying it to its trainer, opening the workload, and ending. */
#include "server/main.h"

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/os/process.h"
#include "server/server.h"
#include "wire/opening.h"
#include "worker/numa.h"
#include "worker/worker.h"

#define HEARTBEAT_INTERVAL (100 * MILLISECOND)
#define TIME_FOR_WORKERS_TO_DIE (800 * MILLISECOND)

/*
 * Loading the probes would slow a first batch that has every core, or a short epoch of a Python
 * loader that starts a server for each.
 */
#define PROBES_DELAY (300 * MILLISECOND)

struct startup {
	struct server *server;
	int trainer_pidfd;
	int zygote_socket;
	byte_vec request; /* the options' strings point into it */
	source_vec sources;
	bool loads_probes_later;
	const char *heartbeat_path;
	uint64_t heartbeat_at;
};

/* Terminals and schedulers signal the whole job. What that means is for the trainer to decide. */
static void ignore_job_signals(void)
{
	sigset_t none;

	for (size_t i = 0; i < ARRAY_SIZE(job_signals); i++)
		signal(job_signals[i], SIG_IGN);
	/* The client spawns the server with all blocked, so that none slips in before this. */
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int server_tie_to_trainer(const char *name)
{
	struct ucred trainer;
	socklen_t size = sizeof(trainer);

	if (getsockopt(SERVER_SOCKET_FD, SOL_SOCKET, SO_PEERCRED, &trainer, &size) < 0)
		return fail(ENOTSOCK, "this subcommand is for libringfeed to run");
	/*
	 * This fires when the spawning thread ends, though the trainer may live on: only the pidfd
	 * can tell. The signal just wakes a server that was stopped, so that it can look.
	 */
	prctl(PR_SET_PDEATHSIG, SIGCONT);
	prctl(PR_SET_NAME, name);
	ignore_job_signals();
	process_close_others((int[]){ SERVER_SOCKET_FD }, 1);
	process_raise_descriptor_limit();
	return process_open(trainer.pid);
}

static int await_message(struct startup *startup, struct message **message)
{
	struct channel *channel = &startup->server->consumer.peer.channel;
	struct pollfd fds[] = { { channel->fd, POLLIN }, { startup->trainer_pidfd, POLLIN } };
	int result;

	while ((result = channel_next(channel, message)) == 0) {
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[1].revents)
			return -EPIPE;
		result = channel_receive(channel, false);
		if (result < 0)
			break;
	}
	return MIN(result, 0);
}

/* Tells the client that opening goes on, and which file to name if it stops. */
static void send_heartbeat(void *context, const char *path, uint64_t done, uint64_t total)
{
	struct startup *startup = context;
	struct channel *channel = &startup->server->consumer.peer.channel;
	uint64_t now = now_ns();

	if (path == startup->heartbeat_path && now - startup->heartbeat_at < HEARTBEAT_INTERVAL)
		return;
	startup->heartbeat_path = path;
	startup->heartbeat_at = now;
	if (channel->outgoing.count < MIB)
		channel_queue(channel,
			      (struct outgoing){ MESSAGE_OPENING, path, strlen(path) + 1 });
	channel_flush(channel);
}

static int join_zygote(struct startup *startup)
{
	struct server *server = startup->server;
	int err = options_encode(&server->zygote.opening, &server->workload.options);

	if (err == 0)
		err = sources_encode(&server->zygote.opening, &startup->sources);
	/* Its batches are of any size, whatever the sources' are. */
	workload_expect_any_size(&server->workload);
	send_heartbeat(startup, OPENING_ZYGOTE, 0, 0);
	return err < 0 ? err : zygote_link_open(&server->zygote, take_fd(&startup->zygote_socket));
}

/* Only the options outlive the message: the sources after them may be a million paths. */
static int keep_options(struct startup *startup, struct unread *body, struct rf_options *options)
{
	struct unread start = *body;
	int err = options_decode(body, options);

	if (err < 0 ||
	    (err = bytes_append(&startup->request, start.data, start.size - body->size)) < 0)
		return err;
	return options_decode(&(struct unread){ startup->request.at, startup->request.count },
			      options);
}

static int open_workload(struct startup *startup, const struct message *message)
{
	struct server *server = startup->server;
	struct rf_options options = { 0 };
	struct opener opener = { &options, server->log, send_heartbeat, startup, true };
	struct wire_open open = { 0 };
	struct unread body = message->body;
	int err = message->type == MESSAGE_OPEN ? unread_value(&body, &open)
						: fail_protocol("expected OPEN");

	if (err == 0)
		err = keep_options(startup, &body, &options);
	if (err < 0)
		return err;
	if (options.workers == 0)
		return fail_protocol("a server needs workers");
	/* Loading takes longer than a first batch, so only bpf=on waits for it, and only once. */
	startup->loads_probes_later = open.had_probes || options.bpf == RF_BPF_AUTO;
	server->limits = stall_limits_from(options.stall_timeout);
	if ((err = remote_open(&options, &server->remote)) < 0)
		return err;
	opener.remote = server->remote;
	server->remote->settings.has_been_answered = open.resolved;
	server->remote->settings.nonce = open.nonce;
	server->slot_table.last_id = open.server_number << SLOT_COUNT_BITS;
	err = open.resolved ? sources_decode(&body, &startup->sources)
			    : specs_decode(&body, &startup->sources, &opener);
	if (err == 0 && !startup->sources.count && startup->zygote_socket < 0)
		err = fail(EINVAL, "no source was given");
	opener.hands_to = startup->zygote_socket >= 0 ? &server->zygote.handoff : NULL;
	if (err == 0)
		err = workload_open(&server->workload, &startup->sources, &opener, open.divisor);
	return err < 0 || startup->zygote_socket < 0 ? err : join_zygote(startup);
}

/* Opening may block for good, where only the exit of the whole process reaches. */
static void *exit_with_trainer(void *argument)
{
	struct pollfd *trainer_or_done = argument;

	while (poll(trainer_or_done, 2, -1) < 0)
		;
	if (trainer_or_done[0].revents)
		_exit(EXIT_SUCCESS);
	return NULL;
}

static int open_while_trainer_lives(struct startup *startup, const struct message *message)
{
	scoped_fd int done = eventfd(0, EFD_CLOEXEC);
	struct pollfd fds[] = { { startup->trainer_pidfd, POLLIN }, { done, POLLIN } };
	pthread_t thread;
	int err;

	if (done < 0)
		return fail_errno("cannot watch the trainer");
	err = pthread_create(&thread, NULL, exit_with_trainer, fds);
	if (err)
		return fail(err, "cannot watch the trainer: %s", strerror(err));
	err = open_workload(startup, message);
	eventfd_write(done, 1);
	pthread_join(thread, NULL);
	return err;
}

static int send_opened(struct startup *startup)
{
	struct server *server = startup->server;
	scoped(bytes_free) byte_vec sources = { 0 };
	struct wire_opened opened;

	workload_describe(&server->workload, &opened);
	opened.status = server_status(server);
	consumer_send_watching(server);
	if (sources_encode(&sources, &startup->sources) < 0)
		return -ENOMEM;
	channel_queue(&server->consumer.peer.channel,
		      (struct outgoing){ MESSAGE_OPENED, &opened, sizeof(opened), sources.at,
					 sources.count });
	return 0;
}

static int start(struct startup *startup)
{
	struct server *server = startup->server;
	struct workload *workload = &server->workload;
	struct message *message;
	int err = await_message(startup, &message);
	bool puts_off;

	if (err == 0)
		err = hello_check(message);
	if (err == 0)
		err = await_message(startup, &message);
	if (err == 0 && message->type == MESSAGE_ZYGOTE) {
		startup->zygote_socket = take_fd(&message->fd);
		err = await_message(startup, &message);
	}
	if (err == 0)
		err = open_while_trainer_lives(startup, message);
	if (err == 0)
		err = watch_open(&server->watch,
				 startup->loads_probes_later ? RF_BPF_OFF : workload->options.bpf,
				 &workload->host);
	if (err < 0)
		return err;
	if (server->zygote.pid)
		watch_follow(&server->watch, server->zygote.pid, zygote_link_reap, &server->zygote);
	server->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (server->epoll < 0)
		return fail_errno("cannot wait for events");
	server->slot_table.typical = workload_slot_size(workload, workload->first_batch_bytes,
							(uint64_t)workload->options.memory);
	throttle_start(server);
	numa_follow_gpu(&workload->options);
	err = pool_start(server);
	puts_off = (server->zygote.pid || workload->first_threads) &&
		   workload->options.bpf == RF_BPF_AUTO;
	if (err == 0 && startup->loads_probes_later)
		err = watch_load_in_background(&server->watch, puts_off ? PROBES_DELAY : 0);
	return err < 0 ? err : send_opened(startup);
}

/* The trainer may be busy for hours before it reads this far, and must still learn the cause. */
static void report_failure(struct startup *startup, int err)
{
	struct consumer *consumer = &startup->server->consumer;
	struct pollfd fds[] = { { consumer->peer.channel.fd, POLLOUT },
				{ startup->trainer_pidfd, POLLIN } };

	consumer_send_failure(consumer, 0, err, rf_last_error());
	while (channel_flush(&consumer->peer.channel) == -EAGAIN && !fds[1].revents)
		poll(fds, ARRAY_SIZE(fds), -1);
}

int server_main(void)
{
	struct server server = { .prefetch_again_at = NEVER,
				 .epoll = -1,
				 .log = { consumer_log, &server.consumer } };
	struct startup startup = { .server = &server,
				   .trainer_pidfd = server_tie_to_trainer("ringfeed-server"),
				   .zygote_socket = -1 };
	int err = MIN(startup.trainer_pidfd, 0);

	if (err == -ENOTSOCK)
		return err;
	consumer_init(&server.consumer, SERVER_SOCKET_FD);
	hello_queue(&server.consumer.peer.channel);
	if (err == 0)
		err = start(&startup);
	if (err == 0)
		err = server_loop(&server, startup.trainer_pidfd);

	pool_kill(&server.pool);
	remote_end_fetcher(server.remote);
	zygote_link_close(&server.zygote);
	if (err < 0 && err != -EPIPE)
		report_failure(&startup, err);
	/* A late SIGCONT would cancel the stop with which LeakSanitizer begins, and hang it. */
	prctl(PR_SET_PDEATHSIG, 0);
	/* The client takes this as the promise that the rest will follow. */
	channel_close(&server.consumer.peer.channel);
	watch_close(&server.watch);
	slot_table_free(&server.slot_table);
	pool_reap(&server.pool, now_ns() + TIME_FOR_WORKERS_TO_DIE);
	schedule_free(&server.schedule);
	counter_free(&server.counter);
	stats_page_unmap(server.publisher.stats_page);
	prefetcher_stop(&server.prefetcher);
	workload_close(&server.workload);
	remote_close(&server.remote);
	sources_free(&startup.sources);
	vec_free(&startup.request);
	close_fd(&startup.trainer_pidfd);
	close_fd(&server.epoll);
	return 0;
}
