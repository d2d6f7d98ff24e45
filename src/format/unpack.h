/* Files that are compressed as a whole: gzip, zlib and zstd. */
#pragma once

#include "format/format.h"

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
