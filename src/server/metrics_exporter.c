/* The process that keeps one loader's metrics file current. */
#include <poll.h>

#include "base/cleanup.h"
#include "report/metrics.h"
#include "server/main.h"
#include "wire/channel.h"

#define INTERVAL_MS 1000

static void keep_current(const char *path, const struct stats_page *stats_page, int trainer)
{
	struct pollfd ends[] = { { SERVER_SOCKET_FD, POLLIN }, { trainer, POLLIN } };
	bool is_up = true, had_failed = false;

	while (is_up) {
		bool has_failed;

		is_up = poll(ends, ARRAY_SIZE(ends), INTERVAL_MS) <= 0;
		has_failed = metrics_write(path, stats_page, is_up) < 0;
		if (has_failed && !had_failed)
			fprintf(stderr, "ringfeed: warning: metrics: %s\n", rf_last_error());
		had_failed = has_failed;
	}
}

int exporter_main(void)
{
	scoped(channel_close) struct channel channel;
	scoped_fd int trainer = server_tie_to_trainer("ringfeed-export");
	struct message *message;
	struct stats_page *stats_page;
	const char *path;
	int err = trainer;

	channel_init(&channel, SERVER_SOCKET_FD);
	if (err < 0 || (err = channel_receive(&channel, true)) < 0 ||
	    (err = channel_next(&channel, &message)) <= 0 ||
	    (err = unread_text(&message->body, &path)) < 0 ||
	    (err = stats_page_map(message->fd, false, &stats_page)) < 0)
		return err == -EPIPE || err == -ESRCH ? 0 : err;
	close_fd(&message->fd);
	keep_current(path, stats_page, trainer);
	stats_page_unmap(stats_page);
	return 0;
}
