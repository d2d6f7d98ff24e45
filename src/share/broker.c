#include "share/broker.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "base/options.h"
#include "share/backpressure.h"
#include "share/client.h"
#include "share/slot_refs.h"

#define TIME_TO_DRAIN (5 * SECOND)
#define BATCHES_AT_ONCE 16

enum {
	WATCH_STOP,
	WATCH_LISTENER,
	WATCH_LOADER,
	FIRST_CLIENT
};

struct service {
	struct broker broker;
	int stop, loader_fd;
	bool wants_batch;
	uint64_t listener_rests_until;
	uint64_t drains_until; /* 0 until it is stopped */
	VEC(struct pollfd) watched;
};

static void log_to_all(void *context, enum rf_log_level level, const char *line)
{
	struct broker *broker = context;

	log_line(&broker->log, level, "%s", line);
	/* Each consumer logs the skips in its own batches. */
	if (level <= RF_LOG_WARNING && strncmp(line, "skipping ", strlen("skipping ")) != 0)
		vec_each (client, &broker->clients)
			client_send_log(*client, level, line);
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static bool admit(struct service *service)
{
	int socket = accept4(service->broker.listener->fd, NULL, NULL,
			     SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (socket >= 0)
		client_admit(&service->broker, socket);
	else if (errno != EAGAIN)
		service->listener_rests_until = now_ns() +
						BROKER_TICK; /* it is out of descriptors */
	return socket >= 0;
}

/* A scan may outlast the stall_timeout of those who come early, so they hear that it goes on. */
static bool greet_while_opening(void *context)
{
	struct service *service = context;
	struct broker *broker = &service->broker;

	while (broker->clients.count < BROKER_MAX_CLIENTS && admit(service))
		;
	vec_each (client, &broker->clients) {
		if ((*client)->phase == CLIENT_GONE)
			continue;
		channel_queue(&(*client)->channel, (struct outgoing){ .type = MESSAGE_PONG });
		client_flush(broker, *client);
	}
	return is_readable(service->stop);
}

/* Of the data, and the options that a batch's content depends on. */
static uint32_t recipe_of(const struct rf_loader *loader)
{
	const struct rf_options *options = &loader->options;
	uint32_t crc = crc32c(0, loader->facts.text, strlen(loader->facts.text));

	for (size_t i = 0; i < option_spec_count; i++) {
		struct phrase scratch;
		const char *value = option_format(options, &option_specs[i], &scratch);

		if (value && option_specs[i].scope == SCOPE_BATCHES)
			crc = crc32c(crc + (uint32_t)i, value, strlen(value));
	}
	return crc;
}

static int open_loader(struct service *service, const char *const *sources, size_t count,
		       const struct rf_options *given)
{
	struct rf_options options = *given;
	struct broker *broker = &service->broker;
	int err;

	if (options.submit || options.workers == 0)
		return fail(EINVAL, "a shared server needs workers, and follows its own order");
	options.log = log_to_all;
	options.log_context = broker;
	options.cancel_open = greet_while_opening;
	options.cancel_context = service;
	/* Its clients have the quotas. */
	options.max_held = option_find("max_held")->most;
	options.writable = false;
	err = rf_open_sources(sources, count, &options, &broker->loader);
	if (err < 0)
		return err;
	broker->first = broker->loader->next;
	broker->opened_at = now_ns();
	broker->terms = (struct wire_terms){
		recipe_of(broker->loader),  (uint64_t)given->max_held,	      options.seal,
		broker->loader->stats.rank, broker->loader->stats.world_size, getpid(),
	};
	broker->loader->reporter.stats_page->trainer.role = ROLE_SHARER;
	slot_refs_begin(broker);
	service->loader_fd = rf_poll_fd(broker->loader);
	return MIN(service->loader_fd, 0);
}

static bool gives_way_to(const struct client *one, const struct client *other)
{
	return one->may_be_off_step != other->may_be_off_step ? one->may_be_off_step
							      : one->moved_at > other->moved_at;
}

/* A state from another batch size lies between this server's steps. */
static void settle_conflict(struct broker *broker, struct client *passed,
			    const struct position *next)
{
	struct client *loser = passed;

	vec_each (client, &broker->clients)
		if ((*client)->phase == CLIENT_PLACED && gives_way_to(*client, loser) &&
		    memcmp(&(*client)->wants, next, sizeof(*next)) == 0)
			loser = *client;
	client_drop(
		broker, loser,
		fail(EINVAL, "this consumer's place lies between the other consumers' batches"));
}

static int share(struct broker *broker, struct rf_batch *batch, const struct position *at)
{
	const struct rf_loader *loader = broker->loader;
	const struct wire_ready ready = {
		.at = *at, .next = loader->next, .steps = loader->next_steps, .work = loader->work
	};
	struct shared_slot *slot = slot_refs_adopt(broker, batch);

	if (!slot)
		return fail_no_memory();
	vec_each (client, &broker->clients)
		if ((*client)->phase == CLIENT_PLACED &&
		    !memcmp(&(*client)->wants, at, sizeof(*at)))
			client_send_batch(broker, *client, slot, ready);
	vec_each (client, &broker->clients)
		if ((*client)->phase == CLIENT_PLACED &&
		    backpressure_compare(&(*client)->wants, at) == 0)
			settle_conflict(broker, *client, &ready.next);
	slot_refs_let_go(slot);
	return 0;
}

/* Returns 1 if there may be more to do at once. */
static int fetch_one(struct service *service)
{
	struct broker *broker = &service->broker;
	const struct position *target = backpressure_target(broker);
	struct rf_batch *batch;
	struct position at;
	int result;

	broker->is_starved = false;
	service->wants_batch = target && !service->drains_until && now_ns() >= broker->begins_at &&
			       backpressure_allows(broker, target);
	if (!service->wants_batch)
		return 0;
	at = *target;
	if (memcmp(&at, &broker->loader->next, sizeof(at)) != 0 &&
	    (result = loader_move(broker->loader, &at, false)) < 0)
		return result;
	while ((result = rf_next_timeout(broker->loader, &batch, 0)) == 0)
		;
	broker->is_starved = result == -ENOBUFS;
	if (result == -EAGAIN || result == -EINTR || result == -ENOBUFS)
		return 0;
	return result < 0 || (result = share(broker, batch, &at)) < 0 ? result : 1;
}

static void tidy_up(struct broker *broker)
{
	uint64_t consumers = 0;

	for (size_t i = 0; i < broker->clients.count; i++)
		if (broker->clients.at[i]->phase != CLIENT_GONE)
			client_flush(broker, broker->clients.at[i]);
	for (size_t i = broker->clients.count; i-- > 0;) {
		struct client *client = broker->clients.at[i];

		consumers += client->phase == CLIENT_PLACED;
		if (client->phase == CLIENT_GONE) {
			vec_remove(&broker->clients, &broker->clients.at[i]);
			client_free(broker, client);
		}
	}
	broker->loader->reporter.stats_page->trainer.consumers = consumers;
	slot_refs_charge(broker);
}

static int watch_all(struct service *service, uint64_t now)
{
	const struct broker *broker = &service->broker;
	struct pollfd *watched;

	if (vec_resize(&service->watched, FIRST_CLIENT + broker->clients.count) < 0)
		return -ENOMEM;
	watched = service->watched.at;
	watched[WATCH_STOP] = (struct pollfd){ service->drains_until ? -1 : service->stop, POLLIN };
	watched[WATCH_LISTENER] = (struct pollfd){
		now < service->listener_rests_until ? -1 : broker->listener->fd, POLLIN
	};
	watched[WATCH_LOADER] = (struct pollfd){ service->wants_batch ? service->loader_fd : -1,
						 POLLIN };
	for (size_t i = 0; i < broker->clients.count; i++) {
		const struct channel *channel = &broker->clients.at[i]->channel;

		watched[FIRST_CLIENT + i] = (struct pollfd){
			channel->fd, POLLIN | (broker->clients.at[i]->awaits_space ? POLLOUT : 0)
		};
	}
	return 0;
}

static int wait_and_handle(struct service *service, bool is_busy)
{
	struct broker *broker = &service->broker;
	bool is_for_batch = service->wants_batch && backpressure_is_anyone_waiting(broker);
	uint64_t began = now_ns(), ended;
	int err = watch_all(service, began);

	if (err < 0)
		return err;
	if (is_for_batch)
		reporter_begin_wait(&broker->loader->reporter, began);
	poll(service->watched.at, service->watched.count, is_busy ? 0 : BROKER_TICK / MILLISECOND);
	ended = now_ns();
	if (is_for_batch)
		reporter_end_wait(broker->loader, ended);
	if (is_for_batch && broker->is_starved)
		broker->loader->reporter.stats_page->trainer.starved_ns += ended - began;
	/* A much longer gap means that the whole job was suspended. */
	backpressure_spend(broker, MIN(ended - began, 2 * BROKER_TICK));
	for (size_t i = FIRST_CLIENT; i < service->watched.count; i++)
		if (service->watched.at[i].revents & ~POLLOUT &&
		    broker->clients.at[i - FIRST_CLIENT]->phase != CLIENT_GONE)
			client_receive(broker, broker->clients.at[i - FIRST_CLIENT]);
	if (service->watched.at[WATCH_LISTENER].revents)
		admit(service);
	if (service->watched.at[WATCH_STOP].revents) {
		listener_close(broker->listener);
		service->drains_until = ended + TIME_TO_DRAIN;
	}
	return 0;
}

static bool has_drained(const struct service *service)
{
	bool is_all_taken = true;

	vec_each (client, &service->broker.clients)
		is_all_taken &= !(*client)->untaken.count;
	return service->drains_until && (is_all_taken || now_ns() >= service->drains_until);
}

static int serve(struct service *service)
{
	struct broker *broker = &service->broker;
	int result = 0;

	while (result >= 0 && !has_drained(service)) {
		result = 1;
		for (int i = 0; result > 0 && i < BATCHES_AT_ONCE; i++)
			result = fetch_one(service);
		if (result >= 0 && broker->loader->error)
			result = loader_check_usable(broker->loader);
		if (result < 0)
			break;
		backpressure_find_blockers(broker);
		tidy_up(broker);
		result = wait_and_handle(service, result > 0);
	}
	return MIN(result, 0);
}

int broker_run(const char *const *sources, size_t count, const struct rf_options *options,
	       struct listener *listener, const struct broker_policy *policy, int stop)
{
	struct service service = {
		.broker = { .policy = *policy,
			    .log = { options->log, options->log_context },
			    .listener = listener,
			    .begins_at = NEVER },
		.stop = stop,
	};
	struct broker *broker = &service.broker;
	char cause[MESSAGE_MAX];
	int err = open_loader(&service, sources, count, options);

	if (err == 0) {
		log_line(&broker->log, RF_LOG_INFO, "serving at %s", listener->path);
		err = serve(&service);
	}
	snprintf(cause, sizeof(cause), "%s", rf_last_error());
	listener_close(listener);
	broker->log.write = NULL;
	/* The error comes after the batches that are in their sockets. */
	vec_each (client, &broker->clients)
		if ((*client)->phase != CLIENT_GONE)
			client_drop(broker, *client, err < 0 ? fail(-err, "%s", cause) : -EPIPE);
	rf_close(broker->loader);
	vec_each (client, &broker->clients)
		client_free(broker, *client);
	vec_free(&broker->clients);
	vec_free(&service.watched);
	return err < 0 && err != -EINTR ? fail(-err, "%s", cause) : 0;
}
