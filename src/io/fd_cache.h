/* Descriptors for a dataset's files, opened on demand within the process's limit. Thread-safe. */
#pragma once

#include "io/file.h"

struct fd_cache;

/* How many descriptors a cache may hold, and how many more sample files may. */
size_t descriptor_share(void);

int fd_cache_open(const file_vec *files, bool direct, bool random, struct fd_cache **cache);
void fd_cache_close(struct fd_cache *cache);

/*
 * A descriptor that stays open until fd_cache_unpin(). Sets no message. -EAGAIN means that every
 * descriptor is pinned, so some read has to finish first.
 */
int fd_cache_pin(struct fd_cache *cache, uint32_t file);
void fd_cache_unpin(struct fd_cache *cache, uint32_t file);

/* From now on every descriptor, open or not, reads through the page cache. */
void fd_cache_stop_direct(struct fd_cache *cache);

/* file_verify(), by descriptor where one is open, which is cheaper. */
int fd_cache_verify(struct fd_cache *cache, uint32_t file, uint64_t *seen_ns);

/* Closes the file's descriptor if it is unpinned, so that a retry opens a new one. */
void fd_cache_forget(struct fd_cache *cache, uint32_t file);
