#include "server/server.h"

/* A trainer that isn't reading mustn't make the server grow. */
#define MAX_QUEUED_FOR_LOGS MIB

static int on_start(struct server *server, struct unread body)
{
	struct wire_start start;
	int err = unread_value(&body, &start);

	return err < 0 ? err : schedule_start(server, &start);
}

static int on_submit(struct server *server, struct unread body)
{
	struct wire_ticket ticket;
	int err = unread_value(&body, &ticket);

	return err < 0 ? err : schedule_submit(server, &ticket, body);
}

static int on_number(struct server *server, enum message_type type, uint64_t number)
{
	struct consumer *consumer = &server->consumer;

	switch (type) {
	case MESSAGE_TAKEN:
		if (number < consumer->taken || number > consumer->sent)
			return fail_protocol("the client took a batch that wasn't sent");
		consumer->taken = number;
		return 0;
	case MESSAGE_RELEASE:
	case MESSAGE_FORFEIT:
		consumer->releases++;
		return slot_table_release(server, number, type == MESSAGE_FORFEIT);
	case MESSAGE_CARRIED:
		consumer->releases++;
		server->slot_table.carried = MIN(number, INT64_MAX);
		return 0;
	case MESSAGE_UNMAPPED:
		return slot_table_unmapped(server, number, NULL);
	default:
		return fail_protocol("a message that isn't for the server");
	}
}

static int on_message(struct server *server, struct peer *peer, struct message *message)
{
	uint64_t number;

	switch (message->type) {
	case MESSAGE_START:
		return on_start(server, message->body);
	case MESSAGE_SUBMIT:
		return on_submit(server, message->body);
	case MESSAGE_COUNT:
		return counter_add(&server->counter, message);
	case MESSAGE_STATS_PAGE:
		return publisher_open(server, message->fd);
	case MESSAGE_WANTED:
		server->consumer.has_wanted = true;
		return 0;
	case MESSAGE_PING:
		channel_queue(&peer->channel, (struct outgoing){ .type = MESSAGE_PONG });
		return 0;
	default:
		return unread_value(&message->body, &number) < 0
			       ? -EPROTO
			       : on_number(server, message->type, number);
	}
}

void consumer_init(struct consumer *consumer, int socket)
{
	*consumer = (struct consumer){ .peer.on_message = on_message };
	channel_init(&consumer->peer.channel, socket);
}

static void send_log(struct consumer *consumer, uint64_t level, const char *line)
{
	channel_queue_value_and_text(&consumer->peer.channel, MESSAGE_LOG, level, line);
}

void consumer_log(void *context, enum rf_log_level level, const char *line)
{
	struct consumer *consumer = context;
	char notice[64] = "";

	if (consumer->peer.channel.outgoing.count > MAX_QUEUED_FOR_LOGS) {
		consumer->logs_dropped++;
		return;
	}
	if (consumer->logs_dropped) {
		text_append(notice, sizeof(notice), "%lu log lines were dropped",
			    consumer->logs_dropped);
		send_log(consumer, RF_LOG_WARNING, notice);
		consumer->logs_dropped = 0;
	}
	send_log(consumer, level, line);
}

void consumer_send_failure(struct consumer *consumer, uint32_t generation, int error,
			   const char *cause)
{
	struct wire_failed failed = { generation, error };

	channel_queue_value_and_text(&consumer->peer.channel, MESSAGE_FAILED, failed, cause);
}

void consumer_send_watching(struct server *server)
{
	const char *reason = server->watch.reason;
	uint64_t has_probes = server->watch.probes != NULL;

	channel_queue_value_and_text(&server->consumer.peer.channel, MESSAGE_WATCHING, has_probes,
				     reason);
}

struct wire_status server_status(const struct server *server)
{
	return (struct wire_status){
		.prefetch = throttle_prefetch(server),
		.memory_used = slot_table_charged(&server->slot_table),
		.worker_restarts = server->pool.restarts,
	};
}
