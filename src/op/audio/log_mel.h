/* The `log_mel` op: centred frames, a periodic Hann window, power, triangular bands and a log. */
#pragma once

#include "base/vec.h"
#include "op/parameters.h"

struct log_mel;

/* What the op pads or trims to first, or 0. */
struct log_mel_length {
	double seconds;
	bool is_implied;
};

int log_mel_make(struct log_mel **made, const struct call *call, uint32_t rate,
		 struct log_mel_length *length);
void log_mel_free(struct log_mel *it);

uint32_t log_mel_bands(const struct log_mel *it);

/* Of a waveform with `total` samples, and those of them that are centred on its first `signal`. */
uint64_t log_mel_frames(const struct log_mel *it, uint64_t total);
uint64_t log_mel_signal_frames(const struct log_mel *it, uint64_t signal, uint64_t total);

/* `signal` samples, and then silence up to `total`, which needn't be stored. */
struct waveform {
	const float *data;
	uint64_t signal, total;
};

/* A row of `stride` values for each band. */
struct spectrogram {
	float *data;
	uint32_t bands;
	uint64_t frames, stride;
};

/* Fills the first `frames` of each row. */
int log_mel_run(const struct log_mel *it, struct waveform from, const struct spectrogram *to,
		byte_vec *scratch);
