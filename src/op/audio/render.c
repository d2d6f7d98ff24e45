#include "op/audio/render.h"

#include "base/cleanup.h"
#include "simd/pixel.h"

/* Buffers are kept from sample to sample, but not those of a rare long one, on every thread. */
#define MAX_VALUES_KEPT (1 << 22)

void audio_scratch_free(struct audio_scratch *scratch)
{
	vec_free(&scratch->decoded);
	vec_free(&scratch->resampled);
	vec_free(&scratch->frames);
	sound_resampler_free(take(scratch->resampler));
}

static uint64_t to_count(double seconds, uint32_t rate)
{
	return (uint64_t)MAX(llround(seconds * rate), 1);
}

struct audio_shape audio_shape_of(const struct audio_chain *chain, double seconds, uint32_t rate,
				  uint32_t channels)
{
	uint64_t total = to_count(seconds, chain->rate ?: rate);

	if (chain->log_mel)
		return (struct audio_shape){ log_mel_bands(chain->log_mel),
					     log_mel_frames(chain->log_mel, total) };
	return (struct audio_shape){ chain->is_mono ? 1 : channels, total };
}

static struct sound_window window_of(const struct audio_plan *plan, const struct sound *sound)
{
	return (struct sound_window){ NULL, (uint64_t)llround(MAX(plan->start, 0) * sound->rate),
				      to_count(plan->signal * plan->speed, sound->rate) };
}

int64_t audio_footprint(const struct audio_chain *chain, const struct audio_plan *plan,
			const struct sound *sound)
{
	uint64_t decoded = window_of(plan, sound).count * sound->channels;
	uint64_t resampled = to_count(plan->signal, chain->rate ?: sound->rate);

	if (MAX(decoded, resampled * (chain->is_mono ? 1 : sound->channels)) > MAX_AUDIO_VALUES)
		return fail(EBADMSG,
			    "%.0f s of it are over the limit of %d samples in all channels; take a "
			    "part with span, random_span or trim",
			    plan->signal * plan->speed, MAX_AUDIO_VALUES);
	return (int64_t)((decoded + resampled) * sizeof(float));
}

VECTORISED static void add_to(float *restrict sum, const float *restrict more, size_t count)
{
	for (size_t i = 0; i < count; i++)
		sum[i] += more[i];
}

VECTORISED static void scale(float *samples, size_t count, float by)
{
	for (size_t i = 0; by != 1 && i < count; i++)
		samples[i] *= by;
}

/* Leaves the channels that the result has in `window`, and returns how many samples each has. */
static int64_t decode(const struct audio_chain *chain, const struct audio_plan *plan,
		      struct sound *sound, struct sound_window *window)
{
	uint32_t mixed = chain->is_mono ? sound->channels : 1;
	uint64_t lead = MIN((uint64_t)llround(MAX(-plan->start, 0) * sound->rate), window->count);
	int err = sound_read(sound, window);
	uint64_t count = MIN(window->end - window->first, window->count);

	if (err < 0 || window->end <= window->first)
		return err ?: fail_past_the_end(plan->start);
	count = MIN(count + lead, window->count);
	for (uint32_t i = 0; lead && i < sound->channels; i++) {
		float *row = window->data + i * window->count;

		memmove(row + lead, row, (count - lead) * sizeof(float));
		memset(row, 0, lead * sizeof(float));
	}
	for (uint32_t i = 1; i < mixed; i++)
		add_to(window->data, window->data + i * window->count, count);
	for (uint32_t i = 0; i < sound->channels / mixed; i++)
		scale(window->data + i * window->count, count, (float)(plan->gain / mixed));
	return (int64_t)count;
}

static int write_waveform(struct samples from, uint64_t from_stride, struct samples to,
			  uint64_t rows, struct audio_scratch *scratch, struct audio_output *output)
{
	int err = 0;

	output->signal = to.count;
	for (uint64_t row = 0; err == 0 && row < rows; row++, from.data += from_stride) {
		to.data = output->data + row * output->stride;
		if (from.rate == to.rate)
			memcpy(to.data, from.data, to.count * sizeof(float));
		else
			err = sound_resample(&scratch->resampler, from, to);
		memset(to.data + to.count, 0, (output->stride - to.count) * sizeof(float));
	}
	return err;
}

static int write_spectrogram(const struct audio_chain *chain, struct waveform waveform,
			     uint64_t key, struct audio_scratch *scratch,
			     struct audio_output *output)
{
	struct spectrogram it = { output->data, log_mel_bands(chain->log_mel),
				  log_mel_frames(chain->log_mel, waveform.total), output->stride };

	if (log_mel_run(chain->log_mel, waveform, &it, &scratch->frames) < 0)
		return -ENOMEM;
	for (size_t band = 0; band < it.bands; band++)
		memset(it.data + band * it.stride + it.frames, 0,
		       (it.stride - it.frames) * sizeof(float));
	it.frames = output->signal = log_mel_signal_frames(chain->log_mel, waveform.signal,
							   waveform.total);
	spec_augment_run(&chain->spec_augment, &it,
			 &(struct rng){ key_derive(key, MAX_AUDIO_OPS) });
	return 0;
}

/* A sound is sped up by taking it to have a higher rate than it has. */
static int render(const struct audio_chain *chain, const struct audio_plan *plan, uint64_t key,
		  struct sound *sound, struct audio_scratch *scratch, struct audio_output *output)
{
	struct sound_window window = window_of(plan, sound);
	struct samples from = { .rate = (uint32_t)to_count(plan->speed, sound->rate) };
	struct samples to = { .rate = chain->rate ?: sound->rate };
	uint64_t total = to_count(plan->total, to.rate);
	int64_t result = vec_reserve(&scratch->decoded, window.count * sound->channels);

	from.data = window.data = scratch->decoded.at;
	if (result < 0 || (result = decode(chain, plan, sound, &window)) < 0)
		return (int)result;
	from.count = (uint64_t)result;
	if (plan->must_end && from.count == window.count)
		return fail(EBADMSG,
			    "it lasts longer than Whisper's %g s, so a cut would make any "
			    "transcript untrue; "
			    "split it, set on_error=skip, or put trim(%g) before log_mel",
			    plan->total, plan->total);
	to.count = MIN(to_count((double)from.count / from.rate, to.rate), total);
	if (!chain->log_mel)
		return write_waveform(from, window.count, to, chain->is_mono ? 1 : sound->channels,
				      scratch, output);
	to.data = from.data;
	if (from.rate != to.rate && (result = vec_reserve(&scratch->resampled, to.count)) == 0) {
		to.data = scratch->resampled.at;
		result = sound_resample(&scratch->resampler, from, to);
	}
	return result < 0 ? (int)result
			  : write_spectrogram(chain, (struct waveform){ to.data, to.count, total },
					      key, scratch, output);
}

int audio_render(const struct audio_chain *chain, const struct audio_plan *plan, uint64_t key,
		 struct sound *sound, struct audio_scratch *scratch, struct audio_output *output)
{
	int err = render(chain, plan, key, sound, scratch, output);

	if (scratch->decoded.capacity + scratch->resampled.capacity > MAX_VALUES_KEPT)
		audio_scratch_free(scratch);
	return err;
}
