/* A failure is a negative errno, returned, and one line of text, kept for the thread. */
#pragma once

#include <errno.h>

#include "base/util.h"

#define MESSAGE_MAX 2048

/* The arguments may include rf_last_error(). All three leave errno as it was. */
void error_set(const char *format, ...) PRINTF_LIKE(1, 2);
void error_set_with_errno(const char *format, ...) PRINTF_LIKE(1, 2);
void error_prefix(const char *format, ...) PRINTF_LIKE(1, 2);

static inline int negative_errno(void)
{
	int code = -errno;

	return code < 0 ? code : -EIO;
}

#define fail(code, ...) (error_set(__VA_ARGS__), -(code))
#define fail_no_memory() fail(ENOMEM, "out of memory")

/* Appends ": " and the text of errno. */
#define fail_errno(...) (error_set_with_errno(__VA_ARGS__), negative_errno())

/* Passes a failure on, with "context: " before its message. */
#define fail_within(err, ...) (error_prefix(__VA_ARGS__), (err))
