#include <sys/epoll.h>

#include "server/supervise.h"

#define EVENTS_AT_ONCE 64

static void on_probes_loaded(struct server *server)
{
	if (!server->watch.probes)
		log_line(&server->log,
			 server->workload.options.bpf == RF_BPF_ON ? RF_LOG_WARNING : RF_LOG_INFO,
			 "%s", server->watch.reason);
	consumer_send_watching(server);
	throttle_look(server);
}

static int on_watch_events(struct server *server)
{
	struct watch_event event;
	int err = 0;

	while (err == 0 && watch_next(&server->watch, &event)) {
		if (event.kind == WATCH_MEMORY)
			throttle_look(server);
		else if (event.kind == WATCH_LOADED)
			on_probes_loaded(server);
		else
			err = supervise_death(server, &event);
	}
	return err;
}

static int on_peer_ready(struct server *server, struct peer *peer)
{
	int err = peer_receive(server, peer);

	if (err == 0 || peer == &server->consumer.peer)
		return err;
	supervise_hang_up(server, (struct worker *)peer, err);
	return 0;
}

static int flush_all(struct server *server)
{
	vec_each (each, &server->pool.workers) {
		struct peer *peer = &(*each)->peer;
		int err = peer->channel.fd >= 0 && channel_has_queued(&peer->channel)
				  ? peer_flush(peer, server->epoll)
				  : 0;

		if (err < 0)
			supervise_hang_up(server, *each, err);
	}
	return peer_flush(&server->consumer.peer, server->epoll);
}

/* Its death wakes the server once. If it is too soon for another then, the next tick starts it. */
static void tend_fetcher(struct server *server)
{
	struct epoll_event death = { EPOLLIN | EPOLLONESHOT, { &server->remote } };

	remote_tend(server->remote);
	remote_report(server->remote, &server->log);
	epoll_ctl(server->epoll, EPOLL_CTL_ADD, server->remote->process.pidfd, &death);
}

static int wait_and_handle(struct server *server, uint64_t deadline)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = epoll_wait(server->epoll, events, EVENTS_AT_ONCE, milliseconds_until(deadline));
	bool watch_is_ready = false;
	int err = 0;

	if (count < 0 && errno != EINTR)
		return fail_errno("cannot wait for events");
	for (int i = 0; err == 0 && i < count; i++) {
		if (events[i].data.ptr == server)
			return -EPIPE;
		if (events[i].data.ptr == &server->watch)
			watch_is_ready = true;
		else if (events[i].data.ptr == &server->remote)
			tend_fetcher(server);
		else
			err = on_peer_ready(server, events[i].data.ptr);
	}
	/* Last, because a death frees a worker that another event may point to. */
	return err == 0 && watch_is_ready ? on_watch_events(server) : err;
}

static int listen_to(struct server *server, int fd, void *tag)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = tag };

	return epoll_ctl(server->epoll, EPOLL_CTL_ADD, fd, &event) < 0
		       ? fail_errno("cannot wait for events")
		       : 0;
}

int server_loop(struct server *server, int trainer_pidfd)
{
	struct peer *consumer = &server->consumer.peer;
	uint64_t next_tick = 0;
	int err = listen_to(server, trainer_pidfd, server);

	if (err == 0)
		err = listen_to(server, server->watch.fd, &server->watch);
	if (err == 0)
		err = peer_join(consumer, server->epoll);
	/* The packet that held OPEN may hold more. */
	if (err == 0)
		err = peer_receive(server, consumer);
	while (err == 0) {
		bool ticks, is_counting;

		if (now_ns() >= next_tick) {
			if (server->remote->address)
				tend_fetcher(server);
			err = supervise_tick(server);
			next_tick = now_ns() + server->limits.tick;
		}
		if (err == 0)
			err = schedule_advance(server);
		if (err == 0)
			err = flush_all(server);
		is_counting = counter_advance(&server->counter, &server->workload);
		ticks = is_counting || server->workload.dataset.is_remote ||
			supervise_is_waiting(server) ||
			(channel_has_queued(&consumer->channel) && !consumer->awaits_space);
		publisher_publish(server, now_ns(), !ticks);
		if (err == 0)
			err = wait_and_handle(server,
					      is_counting ? 0
					      : ticks ? MIN(next_tick, server->prefetch_again_at)
						      : NEVER);
	}
	return err == -EPIPE ? 0 : err;
}
