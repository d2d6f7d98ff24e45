/* Files that are compressed as a whole: gzip, zlib and zstd. */
#pragma once

#include "format/cached_copy.h"

/* Replaces compressed content with what it unpacks to. Returns 1, or 0 if it isn't compressed. */
int unpack_if_compressed(struct scanner *scanner);

/* Gives the file the chunks that an index has for it. `own` is the format of its content. */
int unpack_use_chunks(struct file *file, byte_vec chunks, const struct format_ops *own);

/* Fails, naming it, if content that begins so is packed in a way that isn't read. */
int unpack_check_supported(const uint8_t *head, size_t size);

/* ".gz" or ".zst", if content that begins so seems to be compressed, or else NULL. */
const char *unpack_suffix(const uint8_t *head, size_t size);

/* The length of a name less any ".gz" or the like. */
size_t unpacked_name_length(const char *name);

/* A copy_fill, for the fetcher. */
int unpack_whole(struct scanner *scanner, struct copy_writer *copy, void *unused);

/* Whether that is how a file's rewritings began. */
bool was_unpacked(const byte_vec *rewritings, bool and_nothing_else);
