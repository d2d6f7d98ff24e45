#include "server/counter.h"

#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define MAX_ASKERS 256
#define TIME_FOR_A_TURN MILLISECOND
#define HEARTBEAT_INTERVAL (250 * MILLISECOND)

static void dismiss(struct counter *counter, struct asker *asker)
{
	close(asker->socket);
	vec_remove(&counter->askers, asker);
}

void counter_free(struct counter *counter)
{
	while (counter->askers.count)
		dismiss(counter, counter->askers.at);
	vec_free(&counter->askers);
	count_job_free(&counter->count);
}

int counter_add(struct counter *counter, struct message *message)
{
	struct asker asker = { message->fd };

	if (asker.socket < 0 || unread_value(&message->body, &asker.question) < 0)
		return fail_protocol("a COUNT that cannot be answered");
	/* One that is hung up on asks again. */
	if (counter->askers.count < MAX_ASKERS && vec_push(&counter->askers, asker) == 0)
		message->fd = -1;
	return 0;
}

/* Returns whether the asker is still there. */
static bool tell(const struct asker *asker, const struct wire_counted *answer)
{
	return send(asker->socket, answer, sizeof(*answer), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
	       errno == EAGAIN;
}

static void send_heartbeats(struct counter *counter)
{
	for (size_t i = counter->askers.count; i-- > 0;)
		if (!tell(&counter->askers.at[i], &(struct wire_counted){ 0 }))
			dismiss(counter, &counter->askers.at[i]);
	counter->next_heartbeat = now_ns() + HEARTBEAT_INTERVAL;
}

bool counter_advance(struct counter *counter, const struct workload *workload)
{
	struct asker *asker = counter->askers.at;
	struct wire_counted answer = { 0 };

	if (!counter->askers.count)
		return false;
	answer.result = workload_count(workload, &counter->count, &asker->question,
				       now_ns() + TIME_FOR_A_TURN, &answer.steps);
	if (answer.result < 0)
		text_append(answer.cause, sizeof(answer.cause), "%s", rf_last_error());
	if (answer.result) {
		tell(asker, &answer);
		dismiss(counter, asker);
	} else if (now_ns() >= counter->next_heartbeat) {
		send_heartbeats(counter);
	}
	return counter->askers.count;
}
