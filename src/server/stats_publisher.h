/* The server's half of its trainer's stats page. */
#pragma once

#include "base/os/host.h"
#include "report/stats_page.h"

struct server;

struct stats_publisher {
	struct stats_page *stats_page;
	struct host_quota quota;
	struct remote_figures earlier_network;
	uint64_t earlier_restarts;
	uint64_t published_at, quota_read_at;
};

/* The caller keeps `fd`. */
int publisher_open(struct server *server, int fd);

/* It does nothing if it is called again soon, unless the server `is_going_idle`. */
void publisher_publish(struct server *server, uint64_t now, bool is_going_idle);
