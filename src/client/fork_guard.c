#include "client/fork_guard.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/cleanup.h"
#include "base/util.h"

/* Each is 0, or a descriptor plus 1. */
static _Atomic int private_descriptors[1024];
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;

static void close_them_in_child(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(private_descriptors); i++)
		if (private_descriptors[i])
			close(atomic_exchange(&private_descriptors[i], 0) - 1);
}

static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, close_them_in_child);
}

static void replace_entry(int old, int new)
{
	for (size_t i = 0; i < ARRAY_SIZE(private_descriptors); i++)
		if (atomic_compare_exchange_strong(&private_descriptors[i], &(int){ old + 1 },
						   new + 1))
			return;
}

void descriptor_keep_from_children(int fd)
{
	pthread_once(&fork_handler_once, register_fork_handler);
	replace_entry(-1, fd);
}

void descriptor_close(int *fd)
{
	replace_entry(*fd, -1);
	close_fd(fd);
}
