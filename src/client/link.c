#include "client/link.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/cleanup.h"
#include "client/fork_guard.h"
#include "wire/opening.h"

#define MIN_PREFETCH_TO_WAIT 16
#define LONGEST_WAIT_TO_SEND (MILLISECOND / 2)

static int poll_for(const struct link *link, int operation, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (link->epoll >= 0 && epoll_ctl(link->epoll, operation, fd, &event) < 0)
		return fail_errno("cannot make a descriptor to poll");
	return 0;
}

void link_send(struct link *link)
{
	struct session *session = &link->session;

	if (session->taken != session->taken_reported)
		channel_queue_value(&link->channel, MESSAGE_TAKEN, session->taken);
	session->taken_reported = session->taken;
	session->sent_at = now_ns();
	/* What is left goes at the next tick, and a dead server shows when receiving. */
	if (link->channel.fd >= 0)
		channel_flush(&link->channel);
}

/*
 * Each packet wakes the server and then a worker, which costs a tenth of a quick batch. So while
 * small batches come quickly and plenty are ahead, the news of several goes together.
 */
void link_send_soon(struct link *link)
{
	const struct rf_stats *stats = &link->loader->stats;
	const struct session *session = &link->session;

	if (link->kind != &private_server || link->epoll >= 0 || link->loader->options.submit ||
	    stats->prefetch < MIN_PREFETCH_TO_WAIT ||
	    stats->memory_used > stats->memory_budget / 2 ||
	    session->taken == session->taken_reported ||
	    session->taken - session->taken_reported >= stats->prefetch / 4 ||
	    now_ns() - session->sent_at > LONGEST_WAIT_TO_SEND)
		link_send(link);
}

/* The rest wait here: a list costs the server time at every step, and a long one a descriptor. */
static void queue_submissions(struct link *link)
{
	const struct rf_loader *loader = link->loader;

	for (;;) {
		uint64_t ahead = link->unsent_step - loader->next.step;
		const struct submission *list = loader_submission(loader, ahead);
		struct wire_ticket ticket;

		if (list && list->is_done) {
			link->unsent_step++;
			continue;
		}
		if (!list || ahead > loader->stats.prefetch + 1 + loader->done_early)
			return;
		ticket = (struct wire_ticket){ .generation = link->generation,
					       .kind = list->kind,
					       .at = loader->next,
					       .worker = list->worker };
		ticket.at.step = link->unsent_step++;
		channel_queue(&link->channel,
			      (struct outgoing){ MESSAGE_SUBMIT, &ticket, sizeof(ticket),
						 list->payload.at, list->payload.count });
	}
}

void link_queue_start(struct link *link)
{
	struct wire_start start = { .submitted = link->loader->options.submit,
				    .any_order = link->loader->any_order,
				    .at = link->loader->next };

	if (link->moving_to)
		start = *link->moving_to;
	start.generation = ++link->generation;
	channel_queue_value(&link->channel, MESSAGE_START, start);
	link->unsent_step = start.at.step;
	queue_submissions(link);
}

bool link_report_progress(struct link *link)
{
	struct session *session = &link->session;
	bool is_starved;

	pthread_mutex_lock(&link->loader->slot_map->lock);
	queue_submissions(link);
	if (link->kind == &private_server && !session->has_wanted) {
		session->has_wanted = true;
		channel_queue(&link->channel, (struct outgoing){ .type = MESSAGE_WANTED });
		link_send(link);
	}
	link_send_soon(link);
	is_starved = session->is_starved && session->starved.releases == session->releases;
	pthread_mutex_unlock(&link->loader->slot_map->lock);
	return is_starved;
}

int link_attach(struct link *link, int socket, void (*greet)(struct link *, void *), void *context)
{
	struct slot_map *slot_map = link->loader->slot_map;
	int err;

	descriptor_keep_from_children(socket);
	pthread_mutex_lock(&slot_map->lock);
	link->session = (struct session){ .heard = true, .releases = 1 };
	channel_close(&link->channel);
	channel_init(&link->channel, socket);
	hello_queue(&link->channel);
	greet(link, context);
	channel_queue_value(&link->channel, MESSAGE_CARRIED, slot_map->orphaned_bytes);
	if (link->generation)
		link_queue_start(link);
	err = channel_flush(&link->channel);
	pthread_mutex_unlock(&slot_map->lock);
	if (err < 0 && err != -EPIPE && err != -EAGAIN && err != -ETOOMANYREFS)
		return err;
	return poll_for(link, EPOLL_CTL_ADD, socket);
}

void link_detach(struct link *link)
{
	struct slot_map *slot_map = link->loader->slot_map;

	poll_for(link, EPOLL_CTL_DEL, link->channel.fd);
	pthread_mutex_lock(&slot_map->lock);
	descriptor_close(&link->channel.fd);
	channel_close(&link->channel);
	slot_map_orphan_all(slot_map);
	pthread_mutex_unlock(&slot_map->lock);
}

static int tick(struct link *link, uint64_t now)
{
	struct session *session = &link->session;
	bool was_waiting = session->pinged && !session->heard;

	pthread_mutex_lock(&link->loader->slot_map->lock);
	if (!was_waiting) {
		session->pinged = !session->heard;
		session->warned = false;
		patience_reset(&session->silence, now);
		if (session->pinged && session->phase == LINK_SERVING)
			channel_queue(&link->channel, (struct outgoing){ .type = MESSAGE_PING });
	}
	session->heard = false;
	link_send(link);
	pthread_mutex_unlock(&link->loader->slot_map->lock);
	return link->kind->check(
		link, was_waiting ? patience_spend(&session->silence, now, link->limits.tick) : 0);
}

/* The socket isn't readable for the rest of a packet that has been received, so the timer is. */
static int set_timer(struct link *link)
{
	struct itimerspec timer = { 0 };

	link->timer_marks_unread = channel_has_unread(&link->channel);
	timer.it_value = to_timespec(link->timer_marks_unread ? 1 : link->next_tick);
	/* Setting the timer also makes it unreadable again. */
	if (link->timer >= 0 && timerfd_settime(link->timer, TFD_TIMER_ABSTIME, &timer, NULL) < 0)
		return fail_errno("cannot set a timer");
	return 0;
}

static int start_tick(struct link *link, uint64_t now)
{
	link->next_tick = now + link->limits.tick;
	return set_timer(link);
}

/* Returns 1 if the socket may be readable, 0 if it isn't, or an error. */
static int await_socket(struct link *link, uint64_t deadline)
{
	struct pollfd socket = { .fd = link->channel.fd, .events = POLLIN };
	int ready = poll(&socket, 1, milliseconds_until(deadline));

	if (ready < 0)
		return errno == EINTR ? fail(EINTR, "interrupted by a signal")
				      : fail_errno("cannot wait for the server");
	return ready;
}

static int receive(struct link *link, struct message **message)
{
	int result = channel_has_unread(&link->channel);

	if (!result && link->channel.fd >= 0)
		result = channel_receive(&link->channel, false);
	if (result == -EPIPE)
		return link->kind->lose(link, NULL);
	link->session.heard |= result > 0;
	if (result > 0)
		result = channel_next(&link->channel, message);
	if (link->timer >= 0 && link->timer_marks_unread != channel_has_unread(&link->channel))
		return set_timer(link) ?: result;
	return result;
}

int link_receive(struct link *link, uint64_t deadline, struct message **message)
{
	for (;;) {
		uint64_t now = now_ns();
		int result;

		if ((result = receive(link, message)) == 0) {
			pthread_mutex_lock(&link->loader->slot_map->lock);
			link_send(link);
			pthread_mutex_unlock(&link->loader->slot_map->lock);
			if (deadline > now &&
			    (result = await_socket(link, MIN(deadline, link->next_tick))) > 0)
				result = receive(link, message);
		}
		if (result < 0 && result != -EINTR)
			return result;
		now = now_ns();
		if (now >= link->next_tick) {
			int err = start_tick(link, now);

			if (err == 0 && result <= 0)
				err = tick(link, now);
			if (err < 0)
				return err;
		}
		if (result != 0 || now >= deadline)
			return result;
	}
}

int link_poll_fd(struct rf_loader *loader)
{
	struct link *link = loader->feed_state;
	int err;

	link_report_progress(link);
	if (link->epoll >= 0)
		return link->epoll;
	link->epoll = epoll_create1(EPOLL_CLOEXEC);
	link->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	err = link->epoll < 0 || link->timer < 0 ? fail_errno("cannot make a descriptor to poll")
						 : start_tick(link, now_ns());
	if (err == 0)
		err = poll_for(link, EPOLL_CTL_ADD, link->timer);
	if (err == 0 && link->channel.fd >= 0)
		err = poll_for(link, EPOLL_CTL_ADD, link->channel.fd);
	if (err < 0) {
		close_fd(&link->epoll);
		close_fd(&link->timer);
	}
	return err < 0 ? err : link->epoll;
}

void link_close(struct rf_loader *loader)
{
	struct link *link = loader->feed_state;

	if (!link)
		return;
	if (link->kind->end)
		link->kind->end(link);
	descriptor_close(&link->channel.fd);
	channel_close(&link->channel);
	close_fd(&link->inquiry.socket);
	close_fd(&link->epoll);
	close_fd(&link->timer);
	vec_free(&link->request);
	free(link);
}
