/* Runs `ringfeed serve` for a test. */
#pragma once

#include "support/trainer.h"

const char *share_socket(void);

/* `settings` are as for options_from(), and may name its own flags. Returns once it listens. */
pid_t share_start(const struct records *records, const char *settings);

/* Sends SIGTERM, and checks that it exits with 0. */
void share_stop(pid_t broker);

/* What every server of this test has logged. */
const char *share_log(void);
