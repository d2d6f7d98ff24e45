/* The server's side of its client. */
#pragma once

#include "server/peer.h"

struct consumer {
	struct peer peer;
	uint64_t sent;	   /* READY and FAILED messages */
	uint64_t taken;	   /* how many of those it has consumed; the rest wait in its socket */
	bool has_wanted;   /* a batch */
	uint64_t releases; /* RELEASE and CARRIED messages */
	uint64_t logs_dropped;
};

void consumer_init(struct consumer *consumer, int socket);

/* An rf_log_fn, whose context is the consumer. */
void consumer_log(void *context, enum rf_log_level level, const char *line);

void consumer_send_failure(struct consumer *consumer, uint32_t generation, int error,
			   const char *cause);

void consumer_send_watching(struct server *server);

struct wire_status server_status(const struct server *server);
