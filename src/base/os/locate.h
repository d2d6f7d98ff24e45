#pragma once

#include <limits.h>

/* The ringfeed executable: RINGFEED_SERVER, beside this code, in the built prefix, or on PATH. */
int locate_server(char path[PATH_MAX]);
