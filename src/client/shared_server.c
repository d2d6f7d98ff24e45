/* A link to `ringfeed serve`: checking whose it is, and finding it again after a restart. */
#include <sys/stat.h>

#include "base/cleanup.h"
#include "client/link.h"
#include "wire/address.h"
#include "wire/opening.h"

#define LONGEST_ABSENCE (30 * SECOND)

/* Anyone may have made a socket in a folder such as /tmp, and would then choose the batches. */
static int check_owner(const char *path, int socket)
{
	struct ucred server;
	struct stat status;
	int err = address_peer(socket, &server);

	if (err < 0 || server.uid == geteuid() || server.uid == 0)
		return err;
	if (stat(path, &status) == 0 && status.st_uid == server.uid &&
	    (status.st_mode & (S_IWGRP | S_IWOTH)) == S_IWGRP &&
	    (status.st_gid == getegid() || group_member(status.st_gid)) &&
	    address_peer_is_in(socket, status.st_gid))
		return 0;
	return fail(
		EACCES,
		"%s is served by user %u, who hasn't shared it with a group that you are both in",
		path, server.uid);
}

static void greet(struct link *link, void *unused)
{
	const struct wire_join join = { link->open.server_number, link->loader->stats.batches > 0,
					link->recipe };

	channel_queue_value(&link->channel, MESSAGE_JOIN, join);
}

static int reach(struct link *link)
{
	scoped_fd int socket = address_connect(link->path);
	int err = socket < 0 ? socket : check_owner(link->path, socket);

	if (err == -EAGAIN)
		return fail(EBUSY, "%s has too many connections waiting", link->path);
	if (err < 0)
		return err;
	return link_attach(link, take_fd(&socket), greet, NULL);
}

static uint64_t longest_absence(const struct link *link)
{
	return MIN(link->limits.give_up, LONGEST_ABSENCE);
}

static int lose(struct link *link, const char *story)
{
	struct rf_loader *loader = link->loader;

	link_detach(link);
	link->open.server_number++;
	if (!link->open.resolved)
		return fail(ECONNRESET, "the server at %s ended before it was ready", link->path);
	if (link->session.phase != LINK_SERVING)
		return 0;
	link->session.phase = LINK_GREETING;
	loader->stats.server_restarts++;
	patience_reset(&link->absence, now_ns());
	log_line(&loader->log, RF_LOG_WARNING,
		 "the server at %s %s; waiting up to %g s for another, to go on at step %lu of "
		 "epoch %lu",
		 link->path, story ? story : "has gone", to_seconds(longest_absence(link)),
		 loader->next.step, loader->next.epoch);
	if (++link->restarts_in_a_row > MAX_RESTARTS_IN_A_ROW)
		return fail(ECONNRESET, "%d servers in a row at %s were lost without a batch",
			    MAX_RESTARTS_IN_A_ROW + 1, link->path);
	return 0;
}

static int look_for_another(struct link *link)
{
	uint64_t absence = patience_spend(&link->absence, now_ns(), link->limits.tick);
	int err = reach(link);

	if (err != -ENOENT && err != -ECONNREFUSED && err != -EBUSY)
		return err;
	return absence < longest_absence(link)
		       ? 0
		       : fail(ECONNRESET, "the server at %s has gone, and no other came in %g s",
			      link->path, to_seconds(longest_absence(link)));
}

static int check(struct link *link, uint64_t silence)
{
	if (link->channel.fd < 0)
		return look_for_another(link);
	/* It listens before it has opened its sources. */
	if (link->session.phase != LINK_SERVING)
		return silence < MAX(link->limits.give_up, MIN_SILENCE)
			       ? 0
			       : fail(ETIMEDOUT,
				      "the server at %s hasn't answered in %.3g s (stall_timeout)",
				      link->path, to_seconds(silence));
	if (silence < CLAMP(link->limits.give_up, MIN_SILENCE, MAX_SILENCE))
		return 0;
	return lose(link, phrase_of("has been silent for %.3g s", to_seconds(silence)).text);
}

const struct server_kind shared_server = { reach, lose, check };
