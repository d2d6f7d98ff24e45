/* What each library that decodes audio provides. */
#pragma once

#include "codec/audio/sound.h"

struct sound_ops {
	/* Returns 1, or 0 to leave the file to the next. close() follows in any case. */
	int (*open)(struct sound *sound);
	int (*measure)(struct sound *sound); /* only if open() left the length unknown */
	int (*read)(struct sound *sound, struct sound_window *window);
	void (*close)(struct sound *sound);
};

extern const struct sound_ops sound_flac, sound_ffmpeg;

enum sample_type {
	SAMPLE_UINT8,
	SAMPLE_INT16,
	SAMPLE_INT32,
	SAMPLE_FLOAT32,
	SAMPLE_FLOAT64,
};

/* What one frame has of one channel. */
struct channel_samples {
	const void *data;
	enum sample_type type;
	size_t step; /* in samples, from one to the next */
	float scale;
};

/* Takes what it wants of `count` samples that begin at its `end`. */
void window_put(const struct sound_window *window, uint32_t channel, struct channel_samples from,
		uint64_t count);

/* Moves `end` past them, once every channel is put. Fails past the limits. */
int window_advance(struct sound_window *window, const struct sound *sound, uint64_t count);

/* Puts `count` zeros in every channel, and moves past them. */
int window_put_silence(struct sound_window *window, const struct sound *sound, uint64_t count);

static inline bool window_is_full(const struct sound_window *window)
{
	return window->end >= window->first && window->end - window->first >= window->count;
}

#define fail_changing() fail(EBADMSG, "its sample rate or channels change part of the way through")
