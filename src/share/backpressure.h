/* The one cursor: whom it serves next, who is keeping it from the rest, and for how long. */
#pragma once

#include "share/broker.h"

/* By epoch and step. */
int backpressure_compare(const struct position *a, const struct position *b);

/* The earliest place that any client wants, or NULL. */
const struct position *backpressure_target(const struct broker *broker);

/* Whether every client that wants the batch at `target` has room for it. */
bool backpressure_allows(const struct broker *broker, const struct position *target);

bool backpressure_is_anyone_waiting(const struct broker *broker);

/* Marks the clients that others are waiting for. */
void backpressure_find_blockers(struct broker *broker);

/* Counts time against those clients, and drops any that the policy allows no more. */
void backpressure_spend(struct broker *broker, uint64_t elapsed);
