#include "share/client.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "client/count.h"
#include "share/backpressure.h"
#include "share/slot_refs.h"
#include "wire/address.h"
#include "wire/opening.h"

#define PACKETS_AT_ONCE 16
#define MAX_QUEUED_FOR_LOGS (64 * KIB)
#define MAX_QUEUED MIB

/* Each move throws away what has been prefetched for everyone. */
#define COST_OF_A_MOVE (100 * MILLISECOND)
#define MAX_MOVES_AT_ONCE 100

/* After a restart, some of those that it waits for may have finished. */
#define TIME_TO_REJOIN (2 * SECOND)

/* After this, a client's word that it had begun with an earlier server earns it nothing. */
#define TIME_FOR_RETURNS (35 * SECOND)

static void leave(struct broker *broker, struct client *client)
{
	client->phase = CLIENT_GONE;
	slot_refs_forfeit(broker, client);
	channel_close(&client->channel);
}

void client_drop(struct broker *broker, struct client *client, int err)
{
	struct wire_failed failed = { 0, err };
	char cause[MESSAGE_MAX];

	if (err == -EPIPE) {
		if (client->phase > CLIENT_JOINING)
			log_line(&broker->log, RF_LOG_INFO, "pid %d has left", client->pid);
		leave(broker, client);
		return;
	}
	snprintf(cause, sizeof(cause), "%s", rf_last_error());
	log_line(&broker->log, RF_LOG_WARNING, "dropping pid %d: %s", client->pid, cause);
	channel_queue_value_and_text(&client->channel, MESSAGE_FAILED, failed, cause);
	channel_flush(&client->channel);
	leave(broker, client);
}

void client_free(struct broker *broker, struct client *client)
{
	leave(broker, client);
	vec_free(&client->untaken);
	free(client);
}

void client_admit(struct broker *broker, int socket)
{
	struct client *client = calloc(1, sizeof(*client));
	struct ucred peer = { 0 };
	int err;

	if (!client || vec_push(&broker->clients, client) < 0) {
		free(client);
		close(socket);
		return;
	}
	channel_init(&client->channel, socket);
	client->channel.one_message_a_packet = true;
	address_peer(socket, &peer);
	client->pid = peer.pid;
	hello_queue(&client->channel);
	err = listener_check(broker->listener, socket);
	if (err == 0 && broker->clients.count > BROKER_MAX_CLIENTS)
		err = fail(EUSERS, "the server already has %d consumers", BROKER_MAX_CLIENTS);
	if (err < 0)
		client_drop(broker, client, err);
}

static struct wire_status status_of(const struct rf_stats *stats)
{
	return (struct wire_status){ stats->prefetch, stats->memory_used, stats->worker_restarts };
}

static int on_join(struct broker *broker, struct client *client, struct message *message)
{
	const struct rf_loader *loader = broker->loader;
	const struct rf_stats *stats = &loader->stats;
	uint64_t has_probes = same_text(stats->watch, "bpf");
	struct wire_opened opened = {
		loader->samples,      loader->facts,	stats->workers,	      stats->threads,
		stats->memory_budget, status_of(stats), loader->first_engine,
	};

	if (message->type != MESSAGE_JOIN || unread_value(&message->body, &client->join) < 0)
		return fail_protocol("expected JOIN");
	if (client->join.server_number && client->join.recipe != broker->terms.recipe)
		return fail(ESTALE, "the server at %s has come back with other options or data",
			    broker->listener->path);
	memcpy(opened.engine_reason, loader->engine_reason, sizeof(opened.engine_reason));
	channel_queue_value(&client->channel, MESSAGE_TERMS, broker->terms);
	channel_queue_value_and_text(&client->channel, MESSAGE_WATCHING, has_probes,
				     stats->watch_reason);
	channel_queue_value(&client->channel, MESSAGE_OPENED, opened);
	client->phase = CLIENT_PLACELESS;
	return 0;
}

static void find_fresh_epoch(struct broker *broker)
{
	uint64_t least = UINT64_MAX;

	vec_each (client, &broker->clients)
		if ((*client)->phase == CLIENT_PLACED && (*client)->fresh_epoch)
			least = MIN(least, (*client)->fresh_epoch);
	if (least <= MAX_EPOCHS)
		broker->fresh_epoch = least;
}

/* Only the server knows the order, so the loader may be moved there. The broker moves it back. */
static int locate(struct broker *broker, struct wire_start start, struct wire_started *started)
{
	struct wire_started *known = &broker->epoch_start;
	struct rf_loader *loader = broker->loader;
	bool is_there;
	int err;

	if (start.joins) {
		find_fresh_epoch(broker);
		start.at = broker->fresh_epoch ? (struct position){ broker->fresh_epoch }
					       : broker->first;
		start.finds_epoch = broker->fresh_epoch != 0;
	}
	if (start.submitted || start.at.epoch > MAX_EPOCHS)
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

static void place(struct broker *broker, struct client *client, const struct position *at)
{
	bool is_new = client->phase == CLIENT_PLACELESS;
	uint64_t placed = 0;

	if (is_new)
		log_line(&broker->log, RF_LOG_INFO, "pid %d has joined at step %lu of epoch %lu",
			 client->pid, at->step, at->epoch);
	if (is_new && client->join.has_begun &&
	    client->moved_at - broker->opened_at < TIME_FOR_RETURNS) {
		broker->begins_at = MIN(broker->begins_at, client->moved_at + TIME_TO_REJOIN);
		client->fresh_epoch = at->epoch + (at->step > 0);
		client->is_in_step = true;
		client->may_be_off_step = false;
	}
	client->phase = CLIENT_PLACED;
	client->wants = *at;
	vec_each (each, &broker->clients)
		placed += (*each)->phase == CLIENT_PLACED;
	if (placed >= broker->policy.consumers)
		broker->begins_at = 0;
	else if (broker->begins_at == NEVER)
		log_line(&broker->log, RF_LOG_INFO, "%lu of %lu consumers are here", placed,
			 broker->policy.consumers);
}

static int on_start(struct broker *broker, struct client *client, struct unread body)
{
	struct wire_started started = { 0 };
	uint64_t now = now_ns();
	struct wire_start start;
	const char *cause;

	if (unread_value(&body, &start) < 0 || start.generation <= client->generation)
		return fail_protocol("a generation that isn't new");
	client->free_moves_at = MAX(client->free_moves_at, now) + COST_OF_A_MOVE;
	if (broker->clients.count > 1 &&
	    client->free_moves_at > now + MAX_MOVES_AT_ONCE * COST_OF_A_MOVE)
		return fail(EPROTO, "this consumer moves the shared cursor too often");
	started.generation = client->generation = start.generation;
	started.error = locate(broker, start, &started);
	cause = started.error ? rf_last_error() : "";
	channel_queue_value_and_text(&client->channel, MESSAGE_STARTED, started, cause);
	client->moved_at = now;
	client->is_in_step = false;
	client->may_be_off_step = !start.joins && !start.finds_epoch;
	vec_each (epoch, &client->untaken)
		*epoch = 0;
	if (started.error)
		client->phase = CLIENT_PLACELESS;
	else
		place(broker, client, &started.at);
	return 0;
}

/* The private server answers the consumer itself. */
static int on_count(struct broker *broker, struct message *message)
{
	struct wire_count question;

	if (message->fd < 0 || unread_value(&message->body, &question) < 0)
		return fail_protocol("a COUNT that cannot be answered");
	count_ask(broker->loader, &question, take_fd(&message->fd));
	return 0;
}

static int on_taken(struct broker *broker, struct client *client, uint64_t taken)
{
	if (taken < client->taken || taken - client->taken > client->untaken.count)
		return fail_protocol("the client took a batch that wasn't sent");
	for (; client->taken < taken; client->taken++) {
		uint64_t fresh_epoch = client->untaken.at[0];

		vec_remove(&client->untaken, client->untaken.at);
		if (fresh_epoch && fresh_epoch != client->fresh_epoch) {
			client->fresh_epoch = fresh_epoch;
			find_fresh_epoch(broker);
		}
	}
	return 0;
}

static int on_number(struct broker *broker, struct client *client, struct message *message)
{
	uint64_t number;

	if (unread_value(&message->body, &number) < 0)
		return -EPROTO;
	client->releases += message->type == MESSAGE_RELEASE || message->type == MESSAGE_CARRIED;
	switch (message->type) {
	case MESSAGE_TAKEN:
		return on_taken(broker, client, number);
	case MESSAGE_RELEASE:
		return slot_refs_release(broker, client, number);
	case MESSAGE_UNMAPPED:
		return slot_refs_unmapped(broker, client, number);
	case MESSAGE_CARRIED:
		return 0; /* believing it would let one consumer take the whole budget */
	default:
		return fail_protocol("a message that isn't for a shared server");
	}
}

static int on_message(struct broker *broker, struct client *client, struct message *message)
{
	if (client->phase == CLIENT_GREETING) {
		client->phase = CLIENT_JOINING;
		return hello_check(message);
	}
	if (client->phase == CLIENT_JOINING)
		return on_join(broker, client, message);
	if (message->type == MESSAGE_START)
		return on_start(broker, client, message->body);
	if (message->type == MESSAGE_COUNT)
		return on_count(broker, message);
	if (message->type != MESSAGE_PING)
		return on_number(broker, client, message);
	channel_queue(&client->channel, (struct outgoing){ .type = MESSAGE_PONG });
	return 0;
}

void client_receive(struct broker *broker, struct client *client)
{
	int result = 1;

	client->heard_at = now_ns();
	for (int packets = 0; result > 0 && packets < PACKETS_AT_ONCE; packets++) {
		struct message *message;
		int more;

		result = channel_receive(&client->channel, false);
		while (result > 0 && (more = channel_next(&client->channel, &message)) != 0) {
			int err = more < 0 ? more : on_message(broker, client, message);

			result = err < 0 ? err : result;
		}
	}
	if (result < 0)
		client_drop(broker, client, result);
}

/* What it took before leaving decides where the next consumer starts. */
static void hear_out(struct broker *broker, struct client *client)
{
	/* Its socket then ends, even if the client has only stopped reading. */
	if (shutdown(client->channel.fd, SHUT_RD) == 0)
		while (client->phase == CLIENT_PLACED)
			client_receive(broker, client);
}

void client_flush(struct broker *broker, struct client *client)
{
	int err = channel_flush(&client->channel);

	if (err == -EPIPE)
		hear_out(broker, client);
	client->awaits_space = err == -EAGAIN;
	if (err == -EAGAIN || err == -ETOOMANYREFS)
		err = client->channel.outgoing.count > MAX_QUEUED
			      ? fail_protocol("the client asks for answers that it doesn't read")
			      : 0;
	if (err < 0 && client->phase != CLIENT_GONE)
		client_drop(broker, client, err);
}

void client_send_batch(struct broker *broker, struct client *client, struct shared_slot *slot,
		       struct wire_ready ready)
{
	int err = vec_push(&client->untaken, ready.at.epoch + 1);

	ready.generation = client->generation;
	ready.status = status_of(&broker->loader->stats);
	if (err < 0 || (err = slot_refs_send(broker, client, slot, &ready)) < 0) {
		client_drop(broker, client, err);
		return;
	}
	client->wants = ready.next;
	client->is_in_step = true;
	if (backpressure_compare(&ready.next, &client->furthest) > 0) {
		client->furthest = ready.next;
		client->has_advanced = true;
	}
	if (ready.next.epoch != ready.at.epoch)
		client->delayed_ns = 0;
}

void client_send_log(struct client *client, enum rf_log_level level, const char *line)
{
	uint64_t number = level;
	int unread = 0;

	/* Its socket has to keep room for the reason, should it be dropped. */
	ioctl(client->channel.fd, SIOCOUTQ, &unread);
	if (client->phase == CLIENT_PLACED &&
	    (uint64_t)unread + client->channel.outgoing.count < MAX_QUEUED_FOR_LOGS)
		channel_queue_value_and_text(&client->channel, MESSAGE_LOG, number, line);
}
