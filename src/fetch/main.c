/* The fetcher's event loop, and its clients. */
#include "fetch/main.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "fetch/fetcher.h"
#include "remote/packet.h"

#define EVENTS_AT_ONCE 64
#define REQUESTS_AT_ONCE 256
#define LONGEST_TURN SECOND
#define IDLE_TO_REST SECOND

struct loop {
	struct fetcher fetcher;
	int epoll, listener;
	uint64_t turned_at, ticked_at, busy_at;
};

void fetcher_notice(struct fetcher *fetcher, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fetcher->page->notice, sizeof(fetcher->page->notice), format, arguments);
	va_end(arguments);
	fetcher->page->notices++;
}

static int send_reply(const struct client *client, const struct remote_reply *reply,
		      const char *text, int fd)
{
	char packet[sizeof(*reply) + REMOTE_PACKET_MAX / 4 - 1];
	size_t length = strnlen(text, sizeof(packet) - sizeof(*reply));

	memcpy(mempcpy(packet, reply, sizeof(*reply)), text, length);
	return packet_send(client->fd, packet, sizeof(*reply) + length, fd);
}

/* A client that loses a reply is hung up on, and so asks again. */
void client_reply(struct client *client, struct remote_reply reply, const char *text, int fd)
{
	struct queued_reply queued = { reply };

	if (!client->unsent.count && send_reply(client, &reply, text, fd) != -EAGAIN)
		return;
	queued.text = strdup(text);
	queued.fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (queued.text && (fd < 0 || queued.fd >= 0) && vec_push(&client->unsent, queued) == 0)
		return;
	free(queued.text);
	close_fd(&queued.fd);
	shutdown(client->fd, SHUT_RDWR);
}

/* Returns whether any are left. */
static bool send_unsent(struct client *client, bool discards)
{
	size_t sent = 0;

	for (; sent < client->unsent.count; sent++) {
		struct queued_reply *queued = &client->unsent.at[sent];

		if (!discards &&
		    send_reply(client, &queued->reply, queued->text, queued->fd) == -EAGAIN)
			break;
		free(queued->text);
		close_fd(&queued->fd);
	}
	client->unsent.count -= sent;
	if (sent)
		memmove(client->unsent.at, client->unsent.at + sent,
			client->unsent.count * sizeof(struct queued_reply));
	return client->unsent.count;
}

static void drop_client(struct loop *loop, struct client *client)
{
	struct client **entry = loop->fetcher.clients.at;

	while (*entry != client)
		entry++;
	vec_remove(&loop->fetcher.clients, entry);
	jobs_forget_client(&loop->fetcher, client);
	send_unsent(client, true);
	vec_free(&client->unsent);
	epoll_ctl(loop->epoll, EPOLL_CTL_DEL, client->fd, NULL);
	close(client->fd);
	free(client);
}

static int listen_to(const struct loop *loop, int fd, void *tag)
{
	return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ EPOLLIN, { tag } }) < 0
		       ? fail_errno("cannot wait for events")
		       : 0;
}

/* Any process on the network namespace can connect, but only this user's get its credentials' use.
 */
static bool is_own(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid &&
	       peer.uid == geteuid();
}

static void accept_client(struct loop *loop)
{
	scoped_fd int fd = accept4(loop->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	scoped_free struct client *client = fd >= 0 && is_own(fd) ? calloc(1, sizeof(*client))
								  : NULL;

	if (!client || vec_reserve(&loop->fetcher.clients, loop->fetcher.clients.count + 1) < 0 ||
	    listen_to(loop, fd, client) < 0)
		return;
	client->fd = take_fd(&fd);
	loop->fetcher.clients.at[loop->fetcher.clients.count++] = take(client);
}

static int take_requests(struct fetcher *fetcher, struct client *client)
{
	struct {
		struct remote_request request;
		char text[REMOTE_PACKET_MAX];
	} packet;

	for (int i = 0; i < REQUESTS_AT_ONCE; i++) {
		scoped_fd int fd;
		ssize_t size = packet_receive(client->fd, &packet, sizeof(packet), &fd);
		const char *strings[3], *at = packet.text;
		int err;

		if (size < 0)
			return size == -EAGAIN ? 0 : (int)size;
		for (size_t which = 0; which < ARRAY_SIZE(strings); which++, at += strlen(at) + 1) {
			if (at >= (const char *)&packet + size)
				return -EPROTO;
			strings[which] = at;
		}
		if ((err = jobs_take_request(fetcher, client, &packet.request, strings)) < 0)
			return err;
	}
	return 0;
}

/* Returns whether to go on. */
static bool handle_events(struct loop *loop)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = epoll_wait(loop->epoll, events, EVENTS_AT_ONCE, 0);

	for (int i = 0; i < count; i++) {
		void *tag = events[i].data.ptr;

		if (!tag)
			return false;
		if (tag == &loop->listener)
			accept_client(loop);
		else if (tag == loop->fetcher.decoded)
			decoding_collect(&loop->fetcher);
		else if (take_requests(&loop->fetcher, tag) < 0)
			drop_client(loop, tag);
	}
	return true;
}

static void tick(struct loop *loop)
{
	struct fetcher *fetcher = &loop->fetcher;

	loop->ticked_at = fetcher->now;
	vec_each (client, &fetcher->clients)
		if ((*client)->asked.count && !(*client)->unsent.count)
			send_reply(*client, &(struct remote_reply){ STILL_TRYING }, "", -1);
	if (fetcher->now - loop->busy_at > IDLE_TO_REST)
		range_space_rest(&fetcher->space);
}

static void turn_clock(struct loop *loop)
{
	struct fetcher *fetcher = &loop->fetcher;
	uint64_t real = now_ns();

	fetcher->now += MIN(real - loop->turned_at, LONGEST_TURN);
	loop->turned_at = real;
	fetcher->page->heartbeats++;
}

static void serve(struct loop *loop)
{
	struct fetcher *fetcher = &loop->fetcher;

	do {
		uint64_t wait = MIN(services_tend(&fetcher->services), fetcher->limits.tick);
		uint64_t next = transfers_tend(fetcher), again = jobs_advance(fetcher);

		if (fetcher->now >= loop->ticked_at + fetcher->limits.tick)
			tick(loop);
		next = MIN(MIN(next, again), loop->ticked_at + fetcher->limits.tick);
		next = MIN(next, fetcher->now + wait);
		if (fetcher->running_count[CLASS_TRANSFER] ||
		    fetcher->running_count[CLASS_DECODING])
			loop->busy_at = fetcher->now;
		vec_each (client, &fetcher->clients)
			if (send_unsent(*client, false))
				next = MIN(next, fetcher->now + MILLISECOND);
		next = loop->turned_at + (next - MIN(next, fetcher->now));
		if (fetcher->http)
			http_run(fetcher->http, loop->epoll, next);
		else
			poll(&(struct pollfd){ loop->epoll, POLLIN }, 1, milliseconds_until(next));
		turn_clock(loop);
	} while (handle_events(loop));
}

/* The owner sends its address twice: with the page, and with the socket. */
static int receive_descriptor(struct fetcher *fetcher)
{
	uint64_t packet[2];
	ssize_t size;
	int fd;

	while ((size = packet_receive(SERVER_SOCKET_FD, packet, sizeof(packet), &fd)) == -EAGAIN)
		poll(&(struct pollfd){ SERVER_SOCKET_FD, POLLIN }, 1, -1);
	if (size < 0 || fd < 0)
		return -EPIPE;
	fetcher->address = *packet;
	return fd;
}

static int set_up(struct loop *loop, int owner)
{
	struct fetcher *fetcher = &loop->fetcher;
	scoped_fd int page = receive_descriptor(fetcher);
	struct rlimit files = { 0 };

	if (page < 0 || (loop->listener = receive_descriptor(fetcher)) < 0)
		return -EPIPE;
	fetcher->page = mmap(NULL, sizeof(*fetcher->page), PROT_READ | PROT_WRITE, MAP_SHARED, page,
			     0);
	loop->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (fetcher->page == MAP_FAILED || loop->epoll < 0 ||
	    pipe2(fetcher->decoded, O_CLOEXEC) < 0)
		return fail_errno("cannot start the fetcher");
	getrlimit(RLIMIT_NOFILE, &files);
	fetcher->descriptors = files.rlim_cur;
	rf_options_init(&fetcher->options);
	fetcher->options.cache_dir = *fetcher->page->cache_dir ? fetcher->page->cache_dir : NULL;
	fetcher->options.stall_timeout = fetcher->page->stall_timeout;
	named_options(&fetcher->options)->cache_size = fetcher->page->cache_size;
	fetcher->limits = stall_limits_from(fetcher->options.stall_timeout);
	fetcher->now = loop->turned_at = now_ns();
	cache_init(&fetcher->cache, &fetcher->options);
	cache_make_folder(&fetcher->cache);
	claims_open(&fetcher->cache.claims, fetcher->cache.folder);
	fetcher->space.cache = &fetcher->cache;
	fetcher->services = (struct services){ &fetcher->cache.claims, fetcher->page };
	for (size_t i = 0; i < JOB_CLASSES; i++) {
		TAILQ_INIT(&fetcher->urgent[i]);
		TAILQ_INIT(&fetcher->ahead[i]);
		TAILQ_INIT(&fetcher->running[i]);
	}
	TAILQ_INIT(&fetcher->deferred);
	if (http_open(&fetcher->http) < 0)
		fetcher->why_no_http = strdup(rf_last_error());
	return listen_to(loop, owner, NULL)
		       ?: listen_to(loop, SERVER_SOCKET_FD, NULL)
		       ?: listen_to(loop, loop->listener, &loop->listener)
		       ?: listen_to(loop, fetcher->decoded[0], fetcher->decoded);
}

int fetcher_main(int owner)
{
	struct loop loop = { 0 };
	int err = owner < 0 ? owner : set_up(&loop, owner);

	if (err < 0)
		return err == -EPIPE || err == -ESRCH ? 0 : err;
	serve(&loop);
	/* Threads may be decoding, and the kernel frees it all. */
	_exit(EXIT_SUCCESS);
}
