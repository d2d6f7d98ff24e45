/* The broker's side of one consumer. Nothing that a consumer sends is trusted. */
#pragma once

#include "share/broker.h"

/* Takes the socket. */
void client_admit(struct broker *broker, int socket);

/* These drop the client if it has gone or misbehaves. */
void client_receive(struct broker *broker, struct client *client);
void client_flush(struct broker *broker, struct client *client);
void client_send_batch(struct broker *broker, struct client *client, struct shared_slot *slot,
		       struct wire_ready ready);

void client_send_log(struct client *client, enum rf_log_level level, const char *line);

/* Makes the last error its final one. It is freed by client_free(). */
void client_drop(struct broker *broker, struct client *client, int err);
void client_free(struct broker *broker, struct client *client);
