/* Release through scope, so that every early return is already correct. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define scoped(release) __attribute__((cleanup(release)))
#define scoped_free scoped(free_at)
#define scoped_fd scoped(close_fd)
#define scoped_stream scoped(close_stream)

static inline void free_at(void *pointer_address)
{
	free(*(void **)pointer_address);
}

static inline void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static inline void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

/* Moves a value out of its scope, disarming the cleanup. */
#define take(pointer) \
	({ \
		__typeof__(pointer) taken_ = (pointer); \
		(pointer) = NULL; \
		taken_; \
	})

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}
