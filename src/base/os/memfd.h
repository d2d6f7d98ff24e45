#pragma once

#include <fcntl.h>

#include "base/util.h"

#define SEALS_FIXED_SIZE (F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL)
#define SEALS_FROZEN (SEALS_FIXED_SIZE | F_SEAL_WRITE)

/* A sealable memfd of `size` bytes, or a negative errno. */
int memfd_make(const char *name, uint64_t size);

/* Growing one past this would raise SIGXFSZ. */
uint64_t memfd_size_limit(void);

int memfd_seal(int fd, int seals);

/* The size of a memfd from another process, once it is known to have all of `seals`. */
int memfd_check(int fd, int seals, uint64_t *size);

/* Writes all of `data` at the file position. Returns 0 or a negative errno, with no message. */
int write_fully(int fd, const void *data, size_t size);
