#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"

void log_line(const struct logger *logger, enum rf_log_level level, const char *format, ...)
{
	char line[MESSAGE_MAX];
	va_list arguments;

	if (!logger->write)
		return;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	text_keep_to_one_line(line);
	text_hide_secrets(line);
	logger->write(logger->context, level, line);
}
