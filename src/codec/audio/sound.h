/* Audio files, recognised by content, to the samples that decoding them from the start gives. */
#pragma once

#include "codec/media/input.h"

#define MAX_SAMPLE_RATE 768000
#define MAX_CHANNELS 64
#define UNKNOWN_LENGTH UINT64_MAX

/* One thread opens, reads and closes it. */
struct sound {
	const struct sound_ops *ops;
	void *state;
	struct media_input *input;
	uint32_t rate, channels;
	uint64_t length; /* in samples, or UNKNOWN_LENGTH; a caller that knows it may set it */
	double start;	 /* in seconds on the file's timeline, or NaN if that isn't known */
};

/* Samples from `first` on, from -1 to 1, in a row of `count` for each channel. */
struct sound_window {
	float *data; /* NULL to decode without keeping them */
	uint64_t first, count;
	uint64_t end; /* how far into the sound decoding came */
};

/* -EBADMSG for any bad file, and -ELIBACC for a missing library. On failure it needs closing. */
int sound_open(struct sound *sound, struct media_input *input);
void sound_close(struct sound *sound);

/* Sets `length`, which may take a pass over the file. */
int sound_measure(struct sound *sound);

/* At most once. The window is filled unless the sound ends first. */
int sound_read(struct sound *sound, struct sound_window *window);

/* Decodes all of it. */
int sound_check(struct media_input *input);
