#include "format/opener.h"

#include "base/error.h"

int opener_keep_waiting(void *context)
{
	const struct opener *opener = context;
	const struct rf_options *options = opener->options;

	opener_heartbeat(opener, "a URL");
	remote_report(opener->remote, &opener->log);
	return options->cancel_open && options->cancel_open(options->cancel_context)
		       ? fail(EINTR, "opening was cancelled")
		       : 0;
}
