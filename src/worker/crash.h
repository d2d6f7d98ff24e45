#pragma once

#include "base/progress.h"

/* Whether a program can bring this signal on itself by a bug. */
bool signal_is_crash(int signal);

/*
 * Makes this process note in `progress` where a fatal signal came from, then die of it as usual.
 * It also turns a mapped file's SIGBUS into a failed read, and unblocks every signal.
 */
void crash_handlers_install(struct progress *progress);
