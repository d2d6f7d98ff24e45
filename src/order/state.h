/* Resume states: a position as JSON, with what it takes to know that it is for this order. */
#pragma once

#include "dataset/digest.h"
#include "order/order.h"

#define STATE_MAX 4096

/* What decides an order, as "name=value " for each thing that isn't at its default. */
struct order_facts {
	char text[512];
	struct digest digest;
};

struct order_facts order_facts(const struct order *order, uint64_t samples,
			       const struct digest *digest, const struct rf_options *options);

void state_write(char text[STATE_MAX], const struct order_facts *facts, const struct position *at);

/* Fails, saying what differs, if the state is from other facts. order_enter() checks the rest. */
int state_read(const char *text, const struct order_facts *facts, struct position *at);
