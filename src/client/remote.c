/* The client's half of the protocol: batches from a server. */
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/os/locate.h"
#include "client/count.h"
#include "wire/opening.h"

static int on_opened(struct link *link, struct unread body)
{
	struct rf_loader *loader = link->loader;
	struct wire_opened opened;
	int err = unread_value(&body, &opened);

	if (err < 0)
		return err;
	link->session.phase = LINK_SERVING;
	if (link->open.resolved && opened.samples != loader->samples)
		return fail(ESTALE, "the dataset has changed: it had %lu samples, and now has %lu",
			    loader->samples, opened.samples);
	if (link->open.resolved &&
	    strncmp(opened.facts.text, loader->facts.text, sizeof(opened.facts.text)) != 0)
		return fail(ESTALE, "the dataset, or a file of indices or weights, has changed "
				    "since it was opened");
	loader_set_opened(loader, &opened);
	if (link->open.resolved)
		return 0;

	/* A replacement gets what this server settled on, wherever the trainer has moved since. */
	link->open.resolved = true;
	link->request.count = 0;
	loader->options.workers = (int64_t)opened.workers;
	loader->options.threads = (int64_t)opened.threads;
	loader->options.memory = (int64_t)opened.memory_budget;
	return options_encode(&link->request, &loader->options)
		       ?: bytes_append(&link->request, body.data, body.size);
}

static int on_ready(struct link *link, struct message *message, struct delivery *delivery)
{
	struct session *session = &link->session;
	const struct wire_ready *ready = &delivery->ready;
	int err = unread_value(&message->body, &delivery->ready);

	if (err < 0)
		return err;
	if (ready->generation > link->generation ||
	    (ready->generation == link->generation && link->moving_to))
		return fail_protocol("a batch of a generation that hasn't begun");
	link->loader->stats.worker_restarts += ready->status.worker_restarts -
					       session->worker_restarts;
	session->worker_restarts = ready->status.worker_restarts;
	session->is_starved = false;
	session->taken++;
	link->restarts_in_a_row = 0;
	/* Otherwise the count rides with the release, or the next call sends it. */
	if (link->epoll >= 0 || link->kind == &shared_server)
		link_send(link);
	err = slot_map_lease(link->loader->slot_map, ready->slot, message->fd, ready->transient,
			     &delivery->batch);
	close_fd(&message->fd);
	return err < 0 ? err : 1;
}

static int on_retire(struct link *link, struct unread body)
{
	uint64_t slot;
	int err = unread_value(&body, &slot) ?: slot_map_unmap(link->loader->slot_map, slot);

	if (err < 0)
		return err;
	channel_queue_value(&link->channel, MESSAGE_UNMAPPED, slot);
	link_send(link);
	return 0;
}

static int on_slot_message(struct link *link, struct message *message, struct delivery *delivery)
{
	bool is_batch = message->type == MESSAGE_READY;
	int result;

	pthread_mutex_lock(&link->loader->slot_map->lock);
	if (is_batch) {
		result = on_ready(link, message, delivery);
	} else if (message->type == MESSAGE_RETIRE) {
		result = on_retire(link, message->body);
	} else {
		result = unread_value(&message->body, &link->session.starved);
		link->session.is_starved = true;
	}
	pthread_mutex_unlock(&link->loader->slot_map->lock);
	/* It was on its way when the loader moved. */
	if (is_batch && result > 0 && delivery->ready.generation != link->generation) {
		rf_batch_release(delivery->batch);
		return 0;
	}
	return result;
}

static void send_start(struct link *link, const struct wire_start *start)
{
	pthread_mutex_lock(&link->loader->slot_map->lock);
	link->moving_to = start;
	link_queue_start(link);
	link_send(link);
	pthread_mutex_unlock(&link->loader->slot_map->lock);
}

/* Only a move can be refused without that being the loader's end. */
static int on_started(struct link *link, struct unread body)
{
	struct wire_started started;
	const char *cause;

	if (unread_value(&body, &started) < 0 || unread_text(&body, &cause) < 0)
		return -EPROTO;
	if (started.generation != link->generation)
		return 0;
	link->session.is_starved = false;
	if (started.error && link->moving_to)
		send_start(link, NULL);
	if (started.error)
		return fail(EINVAL, "%s", cause);
	if (take(link->moving_to))
		loader_set_started(link->loader, &started);
	return 0;
}

static int on_failed(struct link *link, struct unread body)
{
	struct wire_failed failed;
	const char *cause;

	if (unread_value(&body, &failed) < 0 || unread_text(&body, &cause) < 0)
		return -EPROTO;
	if (failed.generation && failed.generation != link->generation) {
		pthread_mutex_lock(&link->loader->slot_map->lock);
		link->session.taken++;
		link_send(link);
		pthread_mutex_unlock(&link->loader->slot_map->lock);
		return 0;
	}
	/* These two would tell the caller to try again. */
	if (failed.error >= 0 || failed.error == -EINTR || failed.error == -ENOBUFS)
		failed.error = -EIO;
	return fail(-failed.error, "%s", cause);
}

static int on_log(const struct link *link, struct unread body)
{
	const char *line;
	uint64_t level;

	if (unread_value(&body, &level) < 0 || unread_text(&body, &line) < 0)
		return -EPROTO;
	log_line(&link->loader->log, (enum rf_log_level)MIN(level, RF_LOG_DEBUG), "%s", line);
	return 0;
}

static int on_watching(struct link *link, struct unread body)
{
	const char *reason;
	uint64_t has_probes;

	if (unread_value(&body, &has_probes) < 0 || unread_text(&body, &reason) < 0)
		return -EPROTO;
	link->open.had_probes |= has_probes;
	loader_set_watch(link->loader, has_probes ? "bpf" : "pidfd", reason);
	return 0;
}

/* Every consumer gets every batch, so a job's ranks can't have their shares from one server. */
static int check_rank(const struct link *link, const struct wire_terms *terms)
{
	const struct rf_options *options = &link->loader->options;

	if (options->world_size == 1 || (terms->rank == (uint64_t)options->rank &&
					 terms->world_size == (uint64_t)options->world_size))
		return 0;
	return fail(
		EINVAL,
		"this is rank %ld of %ld, but the server at %s gives every consumer the batches "
		"of rank %lu of %lu; start a server for each rank, this one's with --rank %ld "
		"--world-size %ld, or connect with world_size=1 if the same batches are wanted",
		options->rank, options->world_size, link->path, terms->rank, terms->world_size,
		options->rank, options->world_size);
}

static int on_terms(struct link *link, struct unread body)
{
	struct rf_loader *loader = link->loader;
	struct wire_terms terms;

	if (link->kind != &shared_server || unread_value(&body, &terms) < 0 || !terms.max_held)
		return fail_protocol("terms that cannot be met");
	link->recipe = terms.recipe;
	loader->options.max_held = (int64_t)MIN((uint64_t)loader->options.max_held, terms.max_held);
	loader->slot_map->seal = terms.seal == RF_SEAL_STRICT ? RF_SEAL_STRICT : RF_SEAL_RECYCLE;
	loader->stats.rank = terms.rank;
	loader->stats.world_size = terms.world_size;
	loader->stats.server_pid = terms.pid;
	return check_rank(link, &terms);
}

static int on_opening(struct link *link, struct unread body)
{
	const char *path;
	int err = unread_text(&body, &path);

	if (err == 0)
		snprintf(link->session.opening, sizeof(link->session.opening), "%s", path);
	return err;
}

/* Returns 1 with a batch, 0 for any other message, or an error. */
static int on_message(struct link *link, struct message *message, struct delivery *delivery)
{
	if (link->session.phase == LINK_GREETING) {
		int err = hello_check(message);

		link->session.phase = LINK_OPENING;
		return err < 0 ? fail_within(err, "the server, %s", link->path) : 0;
	}
	switch (message->type) {
	case MESSAGE_OPENING:
		return on_opening(link, message->body);
	case MESSAGE_WATCHING:
		return on_watching(link, message->body);
	case MESSAGE_TERMS:
		return on_terms(link, message->body);
	case MESSAGE_OPENED:
		return on_opened(link, message->body);
	case MESSAGE_READY:
	case MESSAGE_RETIRE:
	case MESSAGE_STARVED:
		if (link->session.phase != LINK_SERVING)
			return fail_protocol("a batch before the dataset is open");
		return on_slot_message(link, message, delivery);
	case MESSAGE_FAILED:
		return on_failed(link, message->body);
	case MESSAGE_STARTED:
		return on_started(link, message->body);
	case MESSAGE_LOG:
		return on_log(link, message->body);
	case MESSAGE_PONG:
		return 0;
	default:
		return fail_protocol("a message that isn't for a client");
	}
}

/* For a wait in which no batch is due. */
static int handle_next_message(struct link *link, uint64_t deadline)
{
	struct delivery none;
	struct message *message;
	int result = link_receive(link, deadline, &message);

	return result > 0 ? on_message(link, message, &none) : result;
}

static struct link *link_create(struct rf_loader *loader, const struct server_kind *kind)
{
	struct link *link = malloc(sizeof(*link));

	if (!link)
		return NULL;
	*link = (struct link){
		.loader = loader,
		.kind = kind,
		.limits = stall_limits_from(loader->options.stall_timeout),
		.process.pidfd = -1,
		.inquiry.socket = -1,
		.epoll = -1,
		.timer = -1,
	};
	channel_init(&link->channel, -1);
	loader->feed_state = link;
	return link;
}

static int reach_and_await_opening(struct link *link)
{
	const struct rf_options *options = &link->loader->options;
	int err = link->kind->reach(link);

	while ((err == 0 || err == -EINTR) && link->session.phase != LINK_SERVING) {
		if (options->cancel_open && options->cancel_open(options->cancel_context))
			return fail(EINTR, "opening was cancelled%s%s",
				    *link->session.opening ? " at " : "", link->session.opening);
		err = handle_next_message(link, now_ns() + link->limits.tick);
	}
	return err;
}

static int private_open(struct rf_loader *loader, const char *const *sources, size_t count,
			uint64_t divisor)
{
	struct link *link = link_create(loader, &private_server);
	int err = link ? locate_server(link->path) : fail_no_memory();

	if (err < 0 || (err = options_encode(&link->request, &loader->options)) < 0 ||
	    (err = specs_encode(&link->request, sources, count)) < 0)
		return err;
	link->open.divisor = divisor;
	link->open.nonce = wall_clock_ns() * 0x9e3779b97f4a7c15 + 2 * (uint64_t)getpid();
	return reach_and_await_opening(link);
}

/* The path is made absolute, for finding a restarted server wherever the trainer has moved. */
static int shared_open(struct rf_loader *loader, const char *const *path, size_t count,
		       uint64_t divisor)
{
	scoped_free char *folder = **path == '/' ? NULL : getcwd(NULL, 0);
	struct link *link = link_create(loader, &shared_server);

	if (!link)
		return fail_no_memory();
	if (snprintf(link->path, sizeof(link->path), "%s%s%s", folder ? folder : "",
		     folder ? "/" : "", *path) >= (int)sizeof(link->path))
		return fail(ENAMETOOLONG, "the socket's path is too long");
	loader->reporter.stats_page->trainer.role = ROLE_CONSUMER;
	return reach_and_await_opening(link);
}

static int remote_start(struct rf_loader *loader, const struct wire_start *start)
{
	struct link *link = loader->feed_state;
	int err = 0;

	send_start(link, start);
	while (link->moving_to && (err >= 0 || err == -EINTR))
		err = handle_next_message(link, NEVER);
	return take(link->moving_to) ? loader_fail(loader, err) : err;
}

static void remote_submit(struct rf_loader *loader)
{
	link_report_progress(loader->feed_state);
}

static int remote_next(struct rf_loader *loader, uint64_t deadline, struct delivery *delivery)
{
	struct link *link = loader->feed_state;
	int result = 0;

	while (result == 0) {
		bool is_starved = link_report_progress(link);
		struct message *message;

		result = link_receive(link, is_starved ? 0 : deadline, &message);
		if (result == 0 && is_starved && link->session.is_starved) {
			loader->starved = link->session.starved;
			loader_explain_starved(loader, link->session.starved.held_bytes,
					       link->session.starved.needed_bytes);
			return -ENOBUFS;
		}
		if (result == 0 && now_ns() >= deadline)
			return 0;
		if (result > 0)
			result = on_message(link, message, delivery);
	}
	/* A loader that has failed may live on, and mustn't hold up those that it shared with. */
	if (result < 0 && result != -EINTR && link->kind == &shared_server)
		shutdown(link->channel.fd, SHUT_RDWR);
	return result;
}

static void remote_returned(void *context, uint64_t slot, enum return_kind kind)
{
	struct rf_loader *loader = context;
	struct link *link = loader->feed_state;

	if (kind == RETURN_ORPHANED)
		channel_queue_value(&link->channel, MESSAGE_CARRIED,
				    loader->slot_map->orphaned_bytes);
	else
		channel_queue_value(&link->channel,
				    kind == RETURN_FORFEITED ? MESSAGE_FORFEIT : MESSAGE_RELEASE,
				    slot);
	link->session.releases++;
	link_send_soon(link);
}

const struct feed feed_remote = { private_open,	   remote_start, remote_submit, remote_next,
				  remote_returned, link_poll_fd, link_close,	count_remotely };
const struct feed feed_shared = { shared_open,	   remote_start, remote_submit, remote_next,
				  remote_returned, link_poll_fd, link_close,	count_remotely };
