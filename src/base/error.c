#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "base/url.h"
#include "ringfeed.h"

static _Thread_local char last_error[MESSAGE_MAX];

const char *rf_last_error(void)
{
	return last_error;
}

PRINTF_LIKE(2, 0) static void compose(const char *cause, const char *format, va_list arguments)
{
	int saved_errno = errno;
	char line[MESSAGE_MAX];

	vsnprintf(line, sizeof(line), format, arguments);
	if (cause)
		text_append(line, sizeof(line), ": %s", cause);
	text_keep_to_one_line(line);
	text_hide_secrets(line);
	memcpy(last_error, line, strlen(line) + 1);
	errno = saved_errno;
}

#define COMPOSE(cause) \
	do { \
		va_list arguments; \
		va_start(arguments, format); \
		compose(cause, format, arguments); \
		va_end(arguments); \
	} while (0)

void error_set(const char *format, ...)
{
	COMPOSE(NULL);
}

void error_set_with_errno(const char *format, ...)
{
	COMPOSE(strerror(errno));
}

void error_prefix(const char *format, ...)
{
	COMPOSE(last_error);
}
