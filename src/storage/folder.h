/*
 * A file for each sample, which is opened, read and closed. Editing one leaves its folder's time
 * alone, so its listed size is only a hint. A read takes one byte more, and its `got` says how many
 * came, or why the file isn't there. If all of them came, the file has grown.
 */
#pragma once

#include "base/error.h"

/* Whether an error is the sample file's own, and so damage to one sample. */
static inline bool sample_file_is_missing(int err)
{
	return err == -ENOENT || err == -ENOTDIR || err == -EISDIR;
}
