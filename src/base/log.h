#pragma once

#include "base/util.h"
#include "ringfeed.h"

struct logger {
	rf_log_fn *write; /* NULL discards */
	void *context;
};

void log_line(const struct logger *logger, enum rf_log_level level, const char *format, ...)
	PRINTF_LIKE(3, 4);
