/* Runs log_mel, on several frames at a time. */
#include <math.h>

#include "op/audio/mel_filters.h"
#include "simd/pixel.h"

#define LEAST_POWER 1e-10F

/* Whisper keeps 80 dB below the peak, and then brings its logs to about -1 to 1. */
#define WHISPER_DECADES 8
#define DECADE 2.30258509F

typedef int32_t whole_lanes __attribute__((vector_size(sizeof(lanes)), aligned(4)));

/* Keeps a NaN of `a`. */
#define AT_LEAST(a, b) \
	((lanes)((((a) < (b)) & (whole_lanes)(b)) | (~((a) < (b)) & (whole_lanes)(a))))

uint32_t log_mel_bands(const struct log_mel *it)
{
	return (uint32_t)it->bands.count;
}

uint64_t log_mel_frames(const struct log_mel *it, uint64_t total)
{
	return MAX(total / it->hop + !it->is_whisper, 1);
}

uint64_t log_mel_signal_frames(const struct log_mel *it, uint64_t signal, uint64_t total)
{
	return MIN(it->is_whisper ? divide_up(signal, it->hop) : signal / it->hop + 1,
		   log_mel_frames(it, total));
}

/* Each frame's samples go down a lane, eight by eight. */
static INLINED void gather_frames(const struct log_mel *it, const float *from, lanes *to)
{
	for (size_t at = 0; at < it->window.count; at += LANES) {
		lanes rows[LANES], pairs[LANES], quads[LANES];

		for (size_t i = 0; i < LANES; i++)
			rows[i] = *(const lanes *)(from + i * it->hop + at) *
				  *(const lanes *)(it->window.at + at);
		for (size_t i = 0; i < LANES; i += 2) {
			pairs[i] = SHUFFLE(whole_lanes, rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5,
					   13);
			pairs[i + 1] = SHUFFLE(whole_lanes, rows[i], rows[i + 1], 2, 10, 3, 11, 6,
					       14, 7, 15);
		}
		for (size_t i = 0; i < LANES / 2; i++) {
			const lanes *pair = &pairs[i / 2 * 4 + i % 2];

			quads[2 * i] = SHUFFLE(whole_lanes, pair[0], pair[2], 0, 1, 8, 9, 4, 5, 12,
					       13);
			quads[2 * i + 1] = SHUFFLE(whole_lanes, pair[0], pair[2], 2, 3, 10, 11, 6,
						   7, 14, 15);
		}
		for (size_t i = 0; i < LANES / 2; i++) {
			to[at + i] = SHUFFLE(whole_lanes, quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9,
					     10, 11);
			to[at + i + 4] = SHUFFLE(whole_lanes, quads[i], quads[i + 4], 4, 5, 6, 7,
						 12, 13, 14, 15);
		}
	}
}

/* The exponent is split off, and the rest is twice the series for atanh. A NaN stays one. */
static INLINED void take_log(lanes *value)
{
	const int32_t root_of_half = 0x3f3504f3;
	const lanes least = (lanes){ 0 } + LEAST_POWER;
	whole_lanes bits = (whole_lanes)AT_LEAST(*value, least) & INT32_MAX;
	whole_lanes exponent = (bits - root_of_half) >> 23;
	lanes rest = (lanes)(bits - exponent * (1 << 23));
	lanes ratio = (rest - 1) / (rest + 1), square = ratio * ratio;
	lanes series = 2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7)));

	*value = __builtin_convertvector(exponent, lanes) * 0.693147181F + ratio * series +
		 *value * 0;
}

/* Writes `count` frames from `first` on, and returns the highest of their values. */
VECTORISED static float run_frames(const struct log_mel *it, const float *from, lanes *work,
				   const struct spectrogram *to, size_t first, size_t count)
{
	const float *weight = it->weights.at;
	lanes highest = (lanes){ 0 } - INFINITY;
	float *row = to->data + first;
	const lanes *powers;

	gather_frames(it, from, work);
	powers = fft_power(it->fft, work, work + it->window.count);
	vec_each (band, &it->bands) {
		lanes sum = { 0 };

		for (size_t i = 0; i < band->count; i++)
			sum += powers[band->first + i] * *weight++;
		take_log(&sum);
		highest = AT_LEAST(highest, sum);
		if (count == LANES)
			*(lanes *)row = sum;
		else
			memcpy(row, (lanes[]){ sum }, count * sizeof(float));
		row += to->stride;
	}
	for (size_t i = 1; i < count; i++)
		highest[0] = MAX(highest[0], highest[i]);
	return highest[0];
}

VECTORISED static void finish_row(float *row, size_t computed, size_t frames, float least,
				  bool is_whisper)
{
	float silence = MAX(logf(LEAST_POWER), least);

	for (size_t i = 0; is_whisper && i < computed; i++)
		row[i] = (row[i] < least ? least : row[i]) * (0.25F / DECADE) + 1;
	silence = is_whisper ? silence * (0.25F / DECADE) + 1 : silence;
	for (size_t i = computed; i < frames; i++)
		row[i] = silence;
}

/* The ends are mirrored, without repeating the last sample. */
static void copy_mirrored(struct waveform from, int64_t start, float *to, size_t count)
{
	uint64_t period = MAX(2 * (from.total - 1), 1);

	for (size_t i = 0; i < count; i++) {
		uint64_t at = (uint64_t)labs(start + (int64_t)i);

		at = at < from.total ? at : MIN(at % period, period - at % period);
		to[i] = at < from.signal ? from.data[at] : 0;
	}
}

int log_mel_run(const struct log_mel *it, struct waveform from, const struct spectrogram *to,
		byte_vec *scratch)
{
	size_t reach = (LANES - 1) * (size_t)it->hop + it->window.count;
	/* Frames after these see only silence. */
	size_t computed = MIN(to->frames, (from.signal + it->size / 2 + 1) / it->hop + 1);
	float highest = -INFINITY, *line;
	lanes *work;

	if (vec_reserve(scratch,
			(2 * it->window.count + 2) * sizeof(lanes) + reach * sizeof(float)) < 0)
		return -ENOMEM;
	work = (lanes *)(scratch->at + (-(uintptr_t)scratch->at & 63));
	line = (float *)(work + 2 * it->window.count);
	for (size_t first = 0; first < computed; first += LANES) {
		int64_t start = (int64_t)(first * it->hop) - it->size / 2;
		bool is_inside = start >= 0 && (uint64_t)start + reach <= from.signal;
		float peak;

		if (!is_inside)
			copy_mirrored(from, start, line, reach);
		peak = run_frames(it, is_inside ? from.data + start : line, work, to, first,
				  MIN(computed - first, LANES));
		highest = MAX(highest, peak);
	}
	for (size_t band = 0; band < to->bands; band++)
		finish_row(to->data + band * to->stride, computed, to->frames,
			   it->is_whisper ? highest - WHISPER_DECADES * DECADE : -INFINITY,
			   it->is_whisper);
	return 0;
}
