#include "share/member.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "client/count.h"
#include "share/loans.h"
#include "share/pace.h"
#include "wire/address.h"
#include "wire/opening.h"

#define PACKETS_AT_ONCE 16
#define MOST_QUEUED_FOR_LOGS (64 * KIB)
#define MOST_QUEUED MIB

/* Each move throws away what has been prefetched for everyone. */
#define COST_OF_A_MOVE (100 * MILLISECOND)
#define MOST_MOVES_AT_ONCE 100

/* After a restart, some of those that it waits for may have finished. */
#define TIME_TO_REJOIN (2 * SECOND)

/* After this, a client's word that it had begun with an earlier server earns it nothing. */
#define TIME_FOR_RETURNS (35 * SECOND)

static void leave(struct hub *hub, struct member *member)
{
	member->phase = MEMBER_GONE;
	loans_forfeit(hub, member);
	channel_close(&member->channel);
}

void member_drop(struct hub *hub, struct member *member, int err)
{
	struct wire_failed failed = { 0, err };
	char cause[MESSAGE_MAX];

	if (err == -EPIPE) {
		if (member->phase > MEMBER_JOINING)
			log_line(&hub->log, RF_LOG_INFO, "pid %d has left", member->pid);
		leave(hub, member);
		return;
	}
	snprintf(cause, sizeof(cause), "%s", rf_last_error());
	log_line(&hub->log, RF_LOG_WARNING, "dropping pid %d: %s", member->pid, cause);
	channel_queue_value_and_text(&member->channel, MESSAGE_FAILED, failed, cause);
	channel_flush(&member->channel);
	leave(hub, member);
}

void member_free(struct hub *hub, struct member *member)
{
	leave(hub, member);
	vec_free(&member->untaken);
	free(member);
}

void member_admit(struct hub *hub, int socket)
{
	struct member *member = calloc(1, sizeof(*member));
	struct ucred peer = { 0 };
	int err;

	if (!member || vec_push(&hub->members, member) < 0) {
		free(member);
		close(socket);
		return;
	}
	channel_init(&member->channel, socket);
	member->channel.one_message_a_packet = true;
	address_peer(socket, &peer);
	member->pid = peer.pid;
	hello_queue(&member->channel);
	err = door_check(hub->door, socket);
	if (err == 0 && hub->members.count > HUB_MOST_MEMBERS)
		err = fail(EUSERS, "the server already has %d consumers", HUB_MOST_MEMBERS);
	if (err < 0)
		member_drop(hub, member, err);
}

static struct wire_status status_of(const struct rf_stats *stats)
{
	return (struct wire_status){ stats->prefetch, stats->memory_used, stats->worker_restarts };
}

static int on_join(struct hub *hub, struct member *member, struct message *message)
{
	const struct rf_loader *loader = hub->loader;
	const struct rf_stats *stats = &loader->stats;
	uint64_t has_probes = same_text(stats->watch, "bpf");
	struct wire_opened opened = {
		loader->samples,      loader->facts,	stats->workers,	      stats->threads,
		stats->memory_budget, status_of(stats), loader->first_engine,
	};

	if (message->type != MESSAGE_JOIN || unread_value(&message->body, &member->join) < 0)
		return fail_protocol("expected JOIN");
	if (member->join.server_number && member->join.recipe != hub->terms.recipe)
		return fail(ESTALE, "the server at %s has come back with other options or data",
			    hub->door->path);
	memcpy(opened.engine_reason, loader->engine_reason, sizeof(opened.engine_reason));
	channel_queue_value(&member->channel, MESSAGE_TERMS, hub->terms);
	channel_queue_value_and_text(&member->channel, MESSAGE_WATCHING, has_probes,
				     stats->watch_reason);
	channel_queue_value(&member->channel, MESSAGE_OPENED, opened);
	member->phase = MEMBER_PLACELESS;
	return 0;
}

static void find_fresh_epoch(struct hub *hub)
{
	uint64_t least = UINT64_MAX;

	vec_each (member, &hub->members)
		if ((*member)->phase == MEMBER_PLACED && (*member)->fresh_epoch)
			least = MIN(least, (*member)->fresh_epoch);
	if (least <= MOST_EPOCHS)
		hub->fresh_epoch = least;
}

/* Only the server knows the order, so the loader may be moved there. The hub moves it back. */
static int locate(struct hub *hub, struct wire_start start, struct wire_started *started)
{
	struct wire_started *known = &hub->epoch_start;
	struct rf_loader *loader = hub->loader;
	bool is_there;
	int err;

	if (start.joins) {
		find_fresh_epoch(hub);
		start.at = hub->fresh_epoch ? (struct position){ hub->fresh_epoch } : hub->first;
		start.finds_epoch = hub->fresh_epoch != 0;
	}
	if (start.submitted || start.at.epoch > MOST_EPOCHS)
		return fail(EINVAL, "that is no place in a shared server's order");
	if (start.finds_epoch && known->generation && known->at.epoch == start.at.epoch) {
		started->at = known->at;
		started->steps = known->steps;
		return 0;
	}
	is_there = start.finds_epoch ? loader->next.epoch == start.at.epoch && !loader->next.step
				     : memcmp(&loader->next, &start.at, sizeof(start.at)) == 0;
	err = is_there ? 0 : loader_move(loader, &start.at, start.finds_epoch);
	started->at = loader->next;
	started->steps = loader->next_steps;
	if (err == 0 && start.finds_epoch)
		*known = *started;
	return err;
}

static void place(struct hub *hub, struct member *member, const struct position *at)
{
	bool is_new = member->phase == MEMBER_PLACELESS;
	uint64_t placed = 0;

	if (is_new)
		log_line(&hub->log, RF_LOG_INFO, "pid %d has joined at step %lu of epoch %lu",
			 member->pid, at->step, at->epoch);
	if (is_new && member->join.has_begun &&
	    member->moved_at - hub->opened_at < TIME_FOR_RETURNS) {
		hub->begins_at = MIN(hub->begins_at, member->moved_at + TIME_TO_REJOIN);
		member->fresh_epoch = at->epoch + (at->step > 0);
		member->is_in_step = true;
		member->may_be_off_step = false;
	}
	member->phase = MEMBER_PLACED;
	member->wants = *at;
	vec_each (each, &hub->members)
		placed += (*each)->phase == MEMBER_PLACED;
	if (placed >= hub->policy.consumers)
		hub->begins_at = 0;
	else if (hub->begins_at == NEVER)
		log_line(&hub->log, RF_LOG_INFO, "%lu of %lu consumers are here", placed,
			 hub->policy.consumers);
}

static int on_start(struct hub *hub, struct member *member, struct unread body)
{
	struct wire_started started = { 0 };
	uint64_t now = now_ns();
	struct wire_start start;
	const char *cause;

	if (unread_value(&body, &start) < 0 || start.generation <= member->generation)
		return fail_protocol("a generation that isn't new");
	member->free_moves_at = MAX(member->free_moves_at, now) + COST_OF_A_MOVE;
	if (hub->members.count > 1 &&
	    member->free_moves_at > now + MOST_MOVES_AT_ONCE * COST_OF_A_MOVE)
		return fail(EPROTO, "this consumer moves the shared cursor too often");
	started.generation = member->generation = start.generation;
	started.error = locate(hub, start, &started);
	cause = started.error ? rf_last_error() : "";
	channel_queue_value_and_text(&member->channel, MESSAGE_STARTED, started, cause);
	member->moved_at = now;
	member->is_in_step = false;
	member->may_be_off_step = !start.joins && !start.finds_epoch;
	vec_each (epoch, &member->untaken)
		*epoch = 0;
	if (started.error)
		member->phase = MEMBER_PLACELESS;
	else
		place(hub, member, &started.at);
	return 0;
}

/* The private server answers the consumer itself. */
static int on_count(struct hub *hub, struct message *message)
{
	struct wire_count question;

	if (message->fd < 0 || unread_value(&message->body, &question) < 0)
		return fail_protocol("a COUNT that cannot be answered");
	count_ask(hub->loader, &question, take_fd(&message->fd));
	return 0;
}

static int on_taken(struct hub *hub, struct member *member, uint64_t taken)
{
	if (taken < member->taken || taken - member->taken > member->untaken.count)
		return fail_protocol("the client took a batch that wasn't sent");
	for (; member->taken < taken; member->taken++) {
		uint64_t fresh_epoch = member->untaken.at[0];

		vec_remove(&member->untaken, member->untaken.at);
		if (fresh_epoch && fresh_epoch != member->fresh_epoch) {
			member->fresh_epoch = fresh_epoch;
			find_fresh_epoch(hub);
		}
	}
	return 0;
}

static int on_number(struct hub *hub, struct member *member, struct message *message)
{
	uint64_t number;

	if (unread_value(&message->body, &number) < 0)
		return -EPROTO;
	member->releases += message->type == MESSAGE_RELEASE || message->type == MESSAGE_CARRIED;
	switch (message->type) {
	case MESSAGE_TAKEN:
		return on_taken(hub, member, number);
	case MESSAGE_RELEASE:
		return loans_release(hub, member, number);
	case MESSAGE_UNMAPPED:
		return loans_unmapped(hub, member, number);
	case MESSAGE_CARRIED:
		return 0; /* believing it would let one consumer take the whole budget */
	default:
		return fail_protocol("a message that isn't for a shared server");
	}
}

static int on_message(struct hub *hub, struct member *member, struct message *message)
{
	if (member->phase == MEMBER_GREETING) {
		member->phase = MEMBER_JOINING;
		return hello_check(message);
	}
	if (member->phase == MEMBER_JOINING)
		return on_join(hub, member, message);
	if (message->type == MESSAGE_START)
		return on_start(hub, member, message->body);
	if (message->type == MESSAGE_COUNT)
		return on_count(hub, message);
	if (message->type != MESSAGE_PING)
		return on_number(hub, member, message);
	channel_queue(&member->channel, (struct outgoing){ .type = MESSAGE_PONG });
	return 0;
}

void member_receive(struct hub *hub, struct member *member)
{
	int result = 1;

	member->heard_at = now_ns();
	for (int packets = 0; result > 0 && packets < PACKETS_AT_ONCE; packets++) {
		struct message *message;
		int more;

		result = channel_receive(&member->channel, false);
		while (result > 0 && (more = channel_next(&member->channel, &message)) != 0) {
			int err = more < 0 ? more : on_message(hub, member, message);

			result = err < 0 ? err : result;
		}
	}
	if (result < 0)
		member_drop(hub, member, result);
}

/* What it took before leaving decides where the next consumer starts. */
static void hear_out(struct hub *hub, struct member *member)
{
	/* Its socket then ends, even if the client has only stopped reading. */
	if (shutdown(member->channel.fd, SHUT_RD) == 0)
		while (member->phase == MEMBER_PLACED)
			member_receive(hub, member);
}

void member_flush(struct hub *hub, struct member *member)
{
	int err = channel_flush(&member->channel);

	if (err == -EPIPE)
		hear_out(hub, member);
	member->awaits_space = err == -EAGAIN;
	if (err == -EAGAIN || err == -ETOOMANYREFS)
		err = member->channel.outgoing.count > MOST_QUEUED
			      ? fail_protocol("the client asks for answers that it doesn't read")
			      : 0;
	if (err < 0 && member->phase != MEMBER_GONE)
		member_drop(hub, member, err);
}

void member_send_batch(struct hub *hub, struct member *member, struct shared_slot *slot,
		       struct wire_ready ready)
{
	int err = vec_push(&member->untaken, ready.at.epoch + 1);

	ready.generation = member->generation;
	ready.status = status_of(&hub->loader->stats);
	if (err < 0 || (err = loans_lend(hub, member, slot, &ready)) < 0) {
		member_drop(hub, member, err);
		return;
	}
	member->wants = ready.next;
	member->is_in_step = true;
	if (pace_compare(&ready.next, &member->furthest) > 0) {
		member->furthest = ready.next;
		member->has_advanced = true;
	}
	if (ready.next.epoch != ready.at.epoch)
		member->delayed_ns = 0;
}

void member_send_log(struct member *member, enum rf_log_level level, const char *line)
{
	uint64_t number = level;
	int unread = 0;

	/* Its socket has to keep room for the reason, should it be dropped. */
	ioctl(member->channel.fd, SIOCOUTQ, &unread);
	if (member->phase == MEMBER_PLACED &&
	    (uint64_t)unread + member->channel.outgoing.count < MOST_QUEUED_FOR_LOGS)
		channel_queue_value_and_text(&member->channel, MESSAGE_LOG, number, line);
}
