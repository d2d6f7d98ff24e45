#include "op/audio/mel_filters.h"

#include <math.h>

#include "base/cleanup.h"
#include "op/time_span.h"

#define WHISPER_RATE 16000
#define WHISPER_SECONDS 30

struct settings {
	bool preset, mel_scale; /* whisper, and htk */
	uint32_t n_mels, n_fft, win_length, hop_length;
	double f_min, f_max, seconds;
};

static const char *const presets[] = { "whisper", NULL };
static const char *const scales[] = { "slaney", "htk", NULL };

static bool read_preset(const struct argument *argument, void *to)
{
	return *(bool *)to = find_word(argument, presets) == 0;
}

static bool read_scale(const struct argument *argument, void *to)
{
	*(bool *)to = find_word(argument, scales) == 1;
	return find_word(argument, scales) >= 0;
}

static bool read_bands(const struct argument *argument, void *to)
{
	return read_whole(argument, 1, 512, to);
}

static bool read_samples(const struct argument *argument, void *to)
{
	return read_whole(argument, 4, MAX_FFT_SIZE, to);
}

static bool read_any(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0, 384000);
}

static bool read_padding(const struct argument *argument, void *to)
{
	return seconds_type.read(argument, to) || (argument->count == 1 && *(double *)to == 0);
}

static const struct argument_type preset_type = { read_preset, "whisper", presets },
				  mel_scale_type = { read_scale, "slaney or htk", scales },
				  bands_type = { read_bands, "a whole number from 1 to 512" },
				  samples_type = { read_samples, "a whole number from 4 to 16384" },
				  hertz_type = { read_any, "Hz from 0 up" },
				  length_type = { read_padding, "from 0 to 86400" };

static int read_settings(struct settings *it, const struct call *call, uint32_t rate)
{
	static const struct parameter parameters[] = {
		MEMBER_PARAMETER(settings, preset, preset, "none"),
		MEMBER_PARAMETER(settings, n_mels, bands, "80"),
		MEMBER_PARAMETER(settings, n_fft, samples, "none"),
		MEMBER_PARAMETER(settings, win_length, samples, "none"),
		MEMBER_PARAMETER(settings, hop_length, samples, "none"),
		MEMBER_PARAMETER(settings, f_min, hertz, "0"),
		MEMBER_PARAMETER(settings, f_max, hertz, "none"),
		MEMBER_PARAMETER(settings, mel_scale, mel_scale, "slaney"),
		MEMBER_PARAMETER(settings, seconds, length, "none"),
		{ 0 },
	};

	*it = (struct settings){ .f_max = rate / 2.0, .seconds = -1 };
	if (parameters_read(parameters, call, it, NULL) < 0)
		return -EINVAL;
	it->n_fft =
		it->n_fft ?: MIN((uint32_t)align_up(it->win_length ?: rate / 40, 2), MAX_FFT_SIZE);
	it->win_length = it->win_length ?: it->n_fft;
	it->hop_length = it->hop_length ?: rate / 100;
	if (it->preset && rate != WHISPER_RATE)
		return fail(EINVAL, "Whisper's rate is %d Hz, not %u; leave out resample",
			    WHISPER_RATE, rate);
	if (it->n_fft % 2 || it->win_length > it->n_fft)
		return fail(EINVAL, "n_fft must be even, and at least win_length");
	if (it->f_min >= it->f_max || it->f_max > rate / 2.0)
		return fail(EINVAL,
			    "f_max must be above f_min, and at most half of the rate of %u Hz",
			    rate);
	return 0;
}

/* Slaney's is linear up to 1 kHz, which is 15, and then has 27 steps for each factor of 6.4. */
static double to_mel(double hertz, bool is_htk)
{
	if (is_htk)
		return 2595 * log10(1 + hertz / 700);
	return hertz < 1000 ? hertz * 0.015 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double to_hertz(double mel, bool is_htk)
{
	if (is_htk)
		return 700 * (pow(10, mel / 2595) - 1);
	return mel < 15 ? mel / 0.015 : 1000 * pow(6.4, (mel - 15) / 27);
}

static double edge_of(const struct settings *it, uint32_t number)
{
	double low = to_mel(it->f_min, it->mel_scale), high = to_mel(it->f_max, it->mel_scale);

	return to_hertz(low + (high - low) * number / (it->n_mels + 1), it->mel_scale);
}

/* Slaney's triangles all have one area, and HTK's one height. */
static int add_band(struct log_mel *it, const struct settings *settings, uint32_t rate)
{
	uint32_t number = (uint32_t)it->bands.count;
	double low = edge_of(settings, number), peak = edge_of(settings, number + 1);
	double high = edge_of(settings, number + 2), apart = (double)rate / it->size;
	struct mel_band band = { (uint32_t)(low / apart) + 1 };

	for (uint32_t bin = band.first; bin <= it->size / 2 && bin * apart < high; bin++) {
		double weight = MIN((bin * apart - low) / (peak - low),
				    (high - bin * apart) / (high - peak));

		if (vec_push(&it->weights,
			     (float)(settings->mel_scale ? weight : weight * 2 / (high - low))) < 0)
			return -ENOMEM;
		band.count++;
	}
	return vec_push(&it->bands, band);
}

static int make_window(struct log_mel *it, uint32_t length)
{
	uint32_t first = (it->size - length) / 2;
	int err = vec_resize(&it->window, align_up(it->size, LANES));

	for (uint32_t i = 0; err == 0 && i < it->window.count; i++)
		it->window.at[i] =
			i - first < length
				? (float)(0.5 - 0.5 * cos(2 * M_PI * (i - first) / length))
				: 0;
	return err;
}

int log_mel_make(struct log_mel **made, const struct call *call, uint32_t rate,
		 struct log_mel_length *length)
{
	struct settings settings;
	struct log_mel *it;
	int err = read_settings(&settings, call, rate);

	if (err < 0)
		return err;
	if (!(*made = it = malloc(sizeof(*it))))
		return fail_no_memory();
	*it = (struct log_mel){ settings.preset, settings.n_fft, settings.hop_length,
				fft_make(settings.n_fft) };
	length->is_implied = settings.preset && settings.seconds < 0;
	length->seconds = length->is_implied ? WHISPER_SECONDS : MAX(settings.seconds, 0);
	err = it->fft ? make_window(it, settings.win_length) : fail_no_memory();
	while (err == 0 && it->bands.count < settings.n_mels)
		err = add_band(it, &settings, rate);
	return err;
}

void log_mel_free(struct log_mel *it)
{
	if (!it)
		return;
	free(it->fft);
	vec_free(&it->window);
	vec_free(&it->bands);
	vec_free(&it->weights);
	free(it);
}
