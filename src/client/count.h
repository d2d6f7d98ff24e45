/* Asking a server for an epoch's steps. The answer has its own socket, to get past the batches. */
#pragma once

#include "client/link.h"

/* Takes `socket`, on which the server will answer. A shared server passes its consumers' on so. */
void count_ask(struct rf_loader *loader, const struct wire_count *question, int socket);

/* As feed.count. */
int count_remotely(struct rf_loader *loader, const struct wire_count *question, uint64_t deadline,
		   uint64_t *steps);
