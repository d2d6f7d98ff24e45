/*
 * A place in the line is an abstract socket's name: taking one is atomic, needs no folder that all
 * can write to, and ends with the process. Nothing is ever sent to one.
 */
#include "client/memory_share.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/os/host.h"
#include "base/text.h"
#include "client/fork_guard.h"

#define LAST_PLACE 1024

struct share {
	const void *_Atomic loader;
	int name;   /* "PLACE" for the first to take it, and "PLACE/RANKS/N" for other ranks */
	int invite; /* the first's "PLACE/RANKS/0", by which the other ranks know their own kind */
};

struct name {
	struct sockaddr_un address;
	socklen_t size;
};

static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;

/* By place. Where a sandbox refuses the names, this still keeps one process's loaders apart. */
static struct share shares[LAST_PLACE];

/* The child has none of the loaders, and the fork guard closes their sockets. */
static void forget_shares(void)
{
	for (size_t place = 1; place < LAST_PLACE; place++)
		if (shares[place].loader)
			shares[place].loader = NULL;
}

static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, forget_shares);
}

static struct name name_of(uint64_t pool, unsigned place, unsigned ranks, unsigned nth)
{
	struct name name = { .address.sun_family = AF_UNIX };
	char *text = name.address.sun_path + 1;
	size_t room = sizeof(name.address.sun_path) - 1;

	text_append(text, room, "ringfeed-memory/%lu/%u", pool, place);
	if (ranks)
		text_append(text, room, "/%u/%u", ranks, nth);
	name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text));
	return name;
}

static int hold(struct name name)
{
	scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&name.address, name.size) < 0)
		return negative_errno();
	shutdown(fd, SHUT_RD);
	descriptor_keep_from_children(fd);
	return take_fd(&fd);
}

static bool is_held(struct name name)
{
	scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd >= 0 && connect(fd, (struct sockaddr *)&name.address, name.size) == 0;
}

static bool try_place(const void *loader, uint64_t pool, unsigned place, unsigned ranks)
{
	struct share *share = &shares[place];

	if (!atomic_compare_exchange_strong(&share->loader, &(const void *){ NULL }, loader))
		return false;
	share->name = hold(name_of(pool, place, 0, 0));
	share->invite = share->name >= 0 && ranks > 1 ? hold(name_of(pool, place, ranks, 0)) : -1;
	if (share->name == -EADDRINUSE && is_held(name_of(pool, place, ranks, 0)))
		for (unsigned nth = 1; nth < ranks && share->name == -EADDRINUSE; nth++)
			share->name = hold(name_of(pool, place, ranks, nth));
	if (share->name != -EADDRINUSE)
		return true;
	share->loader = NULL;
	return false;
}

uint64_t memory_share_take(const void *loader)
{
	unsigned ranks = host_local_ranks(), place = 1;
	struct host host;
	uint64_t pool;

	host_init(&host, "/proc");
	pool = host_memory_pool(&host);
	pthread_once(&fork_handler_once, register_fork_handler);
	while (place < LAST_PLACE && !try_place(loader, pool, place, ranks))
		place++;
	return (uint64_t)place * (place + 1) / 2;
}

void memory_share_release(const void *loader)
{
	for (size_t place = 1; place < LAST_PLACE; place++) {
		if (shares[place].loader == loader) {
			descriptor_close(&shares[place].invite);
			descriptor_close(&shares[place].name);
			shares[place].loader = NULL;
		}
	}
}
