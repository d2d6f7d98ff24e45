/* A bar on stderr, if that is a terminal. */
#pragma once

#include "base/util.h"

struct progress_bar {
	const char *unit;
	uint64_t total;
	uint64_t began, drawn_at;
	bool shown;
};

struct progress_bar progress_bar_start(const char *unit, uint64_t total);
void progress_bar_update(struct progress_bar *bar, uint64_t done);
void progress_bar_end(struct progress_bar *bar);
