/* The bytes of an audio or video file. */
#pragma once

#include "base/error.h"
#include "base/progress.h"

#define MAX_MEDIA_SECONDS 86400

struct media_input {
	const uint8_t *data; /* NULL if they are read as they are needed */
	uint64_t size;
	int (*read)(struct media_input *input, void *to, size_t length, uint64_t offset);
	struct progress *progress; /* which each read shows to be alive, or NULL */
};

/* Returns how many bytes it read, which is fewer only at the end. */
static inline long media_read(struct media_input *input, void *to, size_t length, uint64_t offset)
{
	if (input->progress)
		progress_heartbeat(input->progress);
	if (offset >= input->size)
		return 0;
	length = MIN(length, input->size - offset);
	if (!input->data)
		return input->read(input, to, length, offset) ?: (long)length;
	memcpy(to, input->data + offset, length);
	return (long)length;
}

#define fail_too_long() fail(EBADMSG, "it lasts longer than the limit of 24 hours")
