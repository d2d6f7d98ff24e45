/* Asks the kernel whether a private mapping of a file has been written to. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns -1 if this process has no page map, or none that tells the truth. */
int pagemap_open(void);

/* Whether any of these pages is the process's own. Also true if `pagemap` cannot say. */
bool pagemap_has_copies(int pagemap, const void *memory, uint64_t size);
