#include "share/backpressure.h"

#include "share/client.h"
#include "share/slot_refs.h"

#define TIME_TO_JOIN (10 * SECOND)

/* A client that is waiting pings twice a second or more. */
#define LONGEST_QUIET_WAIT SECOND

int backpressure_compare(const struct position *a, const struct position *b)
{
	if (a->epoch != b->epoch)
		return a->epoch < b->epoch ? -1 : 1;
	return (a->step > b->step) - (a->step < b->step);
}

const struct position *backpressure_target(const struct broker *broker)
{
	const struct position *earliest = NULL;

	vec_each (client, &broker->clients)
		if ((*client)->phase == CLIENT_PLACED &&
		    (!earliest || backpressure_compare(&(*client)->wants, earliest) < 0))
			earliest = &(*client)->wants;
	return earliest;
}

static bool is_at(const struct client *client, const struct position *target)
{
	return client->phase == CLIENT_PLACED && backpressure_compare(&client->wants, target) == 0;
}

static bool is_full(const struct broker *broker, const struct client *client)
{
	return client->untaken.count >= broker->policy.lag ||
	       client->held >= broker->terms.max_held + broker->policy.lag;
}

static bool is_waiting(const struct broker *broker, const struct client *client)
{
	return client->phase == CLIENT_PLACED && !client->untaken.count &&
	       !is_full(broker, client) && now_ns() - client->heard_at < LONGEST_QUIET_WAIT;
}

bool backpressure_allows(const struct broker *broker, const struct position *target)
{
	vec_each (client, &broker->clients)
		if (is_at(*client, target) && is_full(broker, *client))
			return false;
	return true;
}

bool backpressure_is_anyone_waiting(const struct broker *broker)
{
	vec_each (client, &broker->clients)
		if (is_waiting(broker, *client))
			return true;
	return false;
}

/* Only those that hold the most are told, or a hoarder would cost the others their next batch. */
static bool is_hoarding(struct broker *broker, struct client *client, uint64_t most_owed)
{
	struct wire_starved starved = broker->loader->starved;

	if (!most_owed || slot_refs_bytes_owed(client) < most_owed)
		return false;
	if (client->held && !client->untaken.count && client->starved_at != client->releases + 1) {
		client->starved_at = client->releases + 1;
		starved.releases = client->releases;
		channel_queue_value(&client->channel, MESSAGE_STARVED, starved);
	}
	return true;
}

/*
 * Whoever has asked for a later place waits by its own choice while the cursor moves on. It is kept
 * waiting only by one that is stuck, or that has gone back over its own steps.
 */
static void judge(const struct broker *broker, struct client *client, bool is_at_cursor,
		  bool is_stuck)
{
	bool has_gone_back = is_at_cursor &&
			     backpressure_compare(&client->wants, &client->furthest) < 0;
	bool is_awaited = false, is_overtaken = false;

	client->is_delaying = false;
	vec_each (each, &broker->clients) {
		const struct client *other = *each;

		if (other == client || !is_waiting(broker, other) ||
		    (!is_stuck && backpressure_compare(&other->wants, &client->wants) <= 0))
			continue;
		is_awaited = true;
		is_overtaken |= other->is_in_step && is_at_cursor &&
				backpressure_compare(&other->wants, &client->wants) > 0;
		client->is_delaying |= other->is_in_step && (is_stuck || is_overtaken);
	}
	client->is_blocking = is_awaited && (is_stuck || is_overtaken || has_gone_back);
	if (!is_awaited || (client->has_advanced && !is_overtaken))
		client->blocked_ns = 0;
	client->has_advanced = false;
}

void backpressure_find_blockers(struct broker *broker)
{
	const struct position *target = backpressure_target(broker);
	uint64_t most_owed = 0;

	vec_each (client, &broker->clients)
		if (broker->is_starved)
			most_owed = MAX(most_owed, slot_refs_bytes_owed(*client));
	vec_each (client, &broker->clients) {
		bool is_at_cursor = target && is_at(*client, target);

		judge(broker, *client, is_at_cursor,
		      is_hoarding(broker, *client, most_owed) ||
			      (is_at_cursor && is_full(broker, *client)));
	}
}

void backpressure_spend(struct broker *broker, uint64_t elapsed)
{
	const struct broker_policy *policy = &broker->policy;

	vec_each (each, &broker->clients) {
		struct client *client = *each;
		int err = 0;

		client->blocked_ns += client->is_blocking ? elapsed : 0;
		client->delayed_ns += client->is_delaying ? elapsed : 0;
		client->joining_ns += client->phase <= CLIENT_JOINING ? elapsed : 0;
		if (client->blocked_ns > policy->patience)
			err = fail(ETIMEDOUT,
				   "this consumer kept the others waiting for %g s (--patience)",
				   to_seconds(policy->patience));
		else if (client->delayed_ns > policy->max_delay)
			err = fail(ETIMEDOUT,
				   "this consumer cost the others %g s in one epoch (--max-delay)",
				   to_seconds(policy->max_delay));
		else if (client->joining_ns > TIME_TO_JOIN)
			err = fail_protocol("the client never said hello");
		if (err < 0 && client->phase != CLIENT_GONE)
			client_drop(broker, client, err);
	}
}
