#include "remote/remote.h"

#include "base/tree.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "base/os/locate.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "remote/packet.h"

#define TIME_TO_END (50 * MILLISECOND)
#define MIN_LIFE (20 * MILLISECOND)

/* It lists the cache between two heartbeats, which may have a million files. */
#define MIN_SILENCE (5 * SECOND)
#define MAX_SILENCE (60 * SECOND)

static const struct remote_scope no_scope;
static _Thread_local const struct remote_scope *innermost = &no_scope;

void remote_enter(struct remote_scope *scope)
{
	scope->outer = innermost;
	innermost = scope;
}

void remote_leave(struct remote_scope *scope)
{
	innermost = scope->outer;
}

const struct remote_scope *remote_scope(void)
{
	return innermost;
}

/* A forked child leaves its parent's fetcher and descriptors alone. */
static void begin_owning(struct remote *remote)
{
	pthread_mutex_init(&remote->lock, NULL);
	remote->owner = getpid();
	remote->settings.has_been_answered |= remote->address != 0;
	remote->address = remote->heartbeats_seen = remote->notices_seen = 0;
	remote->page = NULL;
	remote->page_fd = remote->listener = remote->lifeline = remote->process.pidfd = -1;
}

int remote_open(const struct rf_options *options, struct remote **remote)
{
	const char *folder = options->cache_dir;
	scoped_free char *here = folder && *folder != '/' ? getcwd(NULL, 0) : NULL;
	struct remote *made;

	if (folder && is_url(folder))
		return fail(EINVAL, "cache_dir must be a folder on this machine, and not a URL");
	if (!(made = calloc(1, sizeof(*made))))
		return fail_no_memory();
	made->references = 1;
	made->limits = stall_limits_from(options->stall_timeout);
	made->settings.cache_size = named_options(options)->cache_size;
	made->settings.stall_timeout = options->stall_timeout;
	text_append(made->settings.cache_dir, PATH_MAX, "%s%s%s", here ?: "", here ? "/" : "",
		    folder ?: "");
	begin_owning(made);
	*remote = made;
	return 0;
}

void remote_join(struct remote *remote, uint64_t address)
{
	remote->address = address;
	remote->is_joined = true;
}

struct remote *remote_share(struct remote *remote)
{
	remote->references++;
	return remote;
}

static bool is_owner(const struct remote *remote)
{
	return !remote->is_joined && remote->owner == getpid();
}

/* The cache is whole at every moment, so there is nothing for it to finish. */
static int end_fetcher(struct remote *remote)
{
	if (remote->process.pidfd >= 0)
		process_signal(remote->process.pidfd, SIGKILL);
	close_fd(&remote->lifeline);
	return server_reap(&remote->process, now_ns() + TIME_TO_END);
}

void remote_end_fetcher(struct remote *remote)
{
	if (remote && is_owner(remote) && remote->process.pidfd >= 0)
		process_signal(remote->process.pidfd, SIGKILL);
}

void remote_close(struct remote **address)
{
	struct remote *remote = take(*address);

	if (!remote || --remote->references)
		return;
	if (is_owner(remote)) {
		end_fetcher(remote);
		close_fd(&remote->listener);
		close_fd(&remote->page_fd);
		if (remote->page)
			munmap(remote->page, sizeof(*remote->page));
	}
	tdestroy(remote->folders, remote->free_folder);
	tdestroy(remote->secrets, free);
	free(remote->cause);
	free(remote);
}

/* Abstract, so that nothing is left behind. */
static struct sockaddr_un socket_address(uint64_t address)
{
	struct sockaddr_un name = { AF_UNIX };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "ringfeed-fetcher-%016lx", address);
	return name;
}

static int listen_for_clients(struct remote *remote)
{
	scoped_fd int page_fd = memfd_make("ringfeed-fetcher", sizeof(*remote->page));
	scoped_fd int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un name;
	uint64_t address = 0;
	void *page;

	if (page_fd < 0 || locate_server(remote->executable) < 0)
		return page_fd < 0 ? page_fd : -ECHILD;
	if (getrandom(&address, sizeof(address), 0) < 0)
		return fail_errno("cannot name the fetcher's socket");
	name = socket_address(address |= 1);
	if (listener < 0 || bind(listener, (struct sockaddr *)&name, sizeof(name)) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		return fail_errno("cannot make a socket for the fetcher");
	page = mmap(NULL, sizeof(*remote->page), PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
	if (page == MAP_FAILED)
		return fail_errno("cannot share memory with the fetcher");
	madvise(page, sizeof(*remote->page), MADV_DONTFORK);
	remote->page = memcpy(page, &remote->settings, sizeof(*remote->page));
	remote->page->nonce = remote->settings.nonce = (remote->settings.nonce ?: address) | 1;
	remote->address = address;
	remote->page_fd = take_fd(&page_fd);
	remote->listener = take_fd(&listener);
	return 0;
}

static int start_fetcher(struct remote *remote)
{
	remote->started_at = now_ns();
	patience_reset(&remote->silence, remote->started_at);
	remote->lifeline = server_spawn(remote->executable, FETCHER_SUBCOMMAND, &remote->process);
	if (remote->lifeline < 0)
		return remote->lifeline;
	/* If these fail it has died, which remote_tend() will find. */
	packet_send(remote->lifeline, &remote->address, sizeof(remote->address), remote->page_fd);
	packet_send(remote->lifeline, &remote->address, sizeof(remote->address), remote->listener);
	return 0;
}

int remote_connect(struct remote *remote)
{
	scoped_fd int fd = -1;
	struct sockaddr_un name;
	int err = 0;

	if (!remote->is_joined && !is_owner(remote))
		begin_owning(remote);
	pthread_mutex_lock(&remote->lock);
	if (!remote->is_joined && !remote->address)
		err = listen_for_clients(remote) ?: start_fetcher(remote);
	name = socket_address(remote->address);
	pthread_mutex_unlock(&remote->lock);
	if (err < 0)
		return err;
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&name, sizeof(name)) < 0)
		return fail_errno("cannot reach the fetcher");
	return take_fd(&fd);
}

static bool has_hung(struct remote *remote, uint64_t now)
{
	uint64_t silence = patience_spend(&remote->silence, now, remote->limits.tick);

	if (remote->page->heartbeats != remote->heartbeats_seen) {
		remote->heartbeats_seen = remote->page->heartbeats;
		patience_reset(&remote->silence, now);
		return false;
	}
	if (silence >= CLAMP(remote->limits.give_up / 2, MIN_SILENCE, MAX_SILENCE))
		return true;
	return silence >= MIN(remote->limits.give_up / 2, SECOND) &&
	       process_state(remote->process.pidfd) == PROCESS_STOPPED;
}

static void replace_fetcher(struct remote *remote, bool is_hung)
{
	struct fetcher_page *page = remote->page;
	struct phrase death = status_phrase(end_fetcher(remote));

	snprintf(page->notice, sizeof(page->notice), "the fetcher (pid %d) %s; starting another",
		 remote->process.pid, is_hung ? "has stopped working" : death.text);
	page->notices++;
	page->figures.restarts++;
	start_fetcher(remote);
}

void remote_tend(struct remote *remote)
{
	uint64_t now;

	if (!is_owner(remote))
		return;
	pthread_mutex_lock(&remote->lock);
	now = now_ns();
	if (remote->page && now - remote->started_at >= MIN_LIFE) {
		bool has_died = remote->process.pidfd < 0 ||
				process_await(remote->process.pidfd, 0);

		if (has_died || has_hung(remote, now))
			replace_fetcher(remote, !has_died);
	}
	pthread_mutex_unlock(&remote->lock);
}

void remote_report(struct remote *remote, const struct logger *log)
{
	char notice[sizeof(remote->page->notice)] = "";

	if (!remote || !remote->address || !is_owner(remote))
		return;
	pthread_mutex_lock(&remote->lock);
	if (remote->page->notices != remote->notices_seen) {
		remote->notices_seen = remote->page->notices;
		memcpy(notice, remote->page->notice, sizeof(notice) - 1);
	}
	pthread_mutex_unlock(&remote->lock);
	if (*notice)
		log_line(log, RF_LOG_WARNING, "%s", notice);
}

struct remote_figures remote_figures(const struct remote *remote)
{
	return remote && remote->page && is_owner(remote) ? remote->page->figures
							  : (struct remote_figures){ 0 };
}

int remote_note_failure(struct remote *remote, int err)
{
	if (err >= 0 || err == -ENOENT || err == -EACCES || err == -ENOTSUP || err == -EBADMSG ||
	    err == -EFBIG || err == -EINVAL)
		return err;
	pthread_mutex_lock(&remote->lock);
	if (!remote->failure && (remote->cause = strdup(rf_last_error())))
		remote->failure = err;
	pthread_mutex_unlock(&remote->lock);
	return err;
}

int remote_check(struct remote *remote)
{
	int err = 0;

	if (!remote)
		return 0;
	pthread_mutex_lock(&remote->lock);
	if (remote->failure)
		err = fail(-remote->failure, "%s", remote->cause);
	pthread_mutex_unlock(&remote->lock);
	return err;
}
