/* A loader's figures as a file in Prometheus's text format. */
#pragma once

#include "report/stats_page.h"

#define METRICS_SIGNATURE "# HELP ringfeed_up "

/* Replaces the file whole, so that a collector never reads half of one. */
int metrics_write(const char *path, const struct stats_page *stats_page, bool is_up);
