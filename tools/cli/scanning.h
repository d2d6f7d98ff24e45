/* Opening a dataset in the command's own process, with a bar while it is scanned. */
#pragma once

#include "cli/command.h"
#include "cli/progress_bar.h"
#include "format/opener.h"

/* It must stay in place while its opener is in use. */
struct scanning {
	struct opener opener;
	struct progress_bar bar;
	uint64_t began;
};

void scanning_start(struct scanning *scanning, const struct rf_options *options);
void scanning_end(struct scanning *scanning);
