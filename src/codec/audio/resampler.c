#include "codec/audio/resampler.h"

#include "codec/media/ffmpeg.h"

#ifdef HAS_FFMPEG

#include <libswresample/swresample.h>

/* So that its own buffers stay small, and in the cache. */
#define SAMPLES_AT_ONCE 8192

#define FUNCTIONS(X) X(swr_alloc) X(swr_free) X(swr_init) X(swr_convert)

static struct {
	FUNCTIONS(LIBRARY_POINTER)
} lib;

void sound_resampler_free(struct sound_resampler *resampler)
{
	SwrContext *context = (SwrContext *)resampler;

	if (context)
		lib.swr_free(&context);
}

static int set_rates(SwrContext *context, uint32_t from, uint32_t to)
{
	int code = ff.av_opt_set(context, HAS_CHANNEL_LAYOUTS ? "ichl" : "icl", "mono", 0)
			   ?: ff.av_opt_set(context, HAS_CHANNEL_LAYOUTS ? "ochl" : "ocl", "mono", 0)
			   ?: ff.av_opt_set(context, "isf", "fltp", 0)
			   ?: ff.av_opt_set(context, "osf", "fltp", 0)
			   ?: ff.av_opt_set_int(context, "isr", from, 0)
			   ?: ff.av_opt_set_int(context, "osr", to, 0);

	return code < 0 ? code : lib.swr_init(context);
}

static int convert(SwrContext *context, struct samples from, struct samples to)
{
	uint64_t read = 0, written = 0;
	int made = 0;

	for (bool is_over = false; !is_over && written < to.count; written += (uint64_t)made) {
		const uint8_t *in = (const uint8_t *)(from.data + read);
		uint8_t *out = (uint8_t *)(to.data + written);
		int count = (int)MIN(from.count - read, SAMPLES_AT_ONCE);

		made = lib.swr_convert(context, &out, (int)(to.count - written), count ? &in : NULL,
				       count);
		if (made < 0)
			return made;
		read += (uint64_t)count;
		is_over = !count && !made;
	}
	memset(to.data + written, 0, (to.count - written) * sizeof(float));
	return 0;
}

int sound_resample(struct sound_resampler **resampler, struct samples from, struct samples to)
{
	static const struct library_function functions[] = { FUNCTIONS(LIBRARY_FUNCTION){ 0 } };
	static struct library library = { "resampling and speed", SWRESAMPLE_SONAME, functions };
	int err = ffmpeg_load() ?: library_load(&library), code;

	if (err < 0)
		return err;
	if (!*resampler && !(*resampler = (struct sound_resampler *)lib.swr_alloc()))
		return fail_no_memory();
	ffmpeg_begin();
	code = set_rates((SwrContext *)*resampler, from.rate, to.rate);
	if (code < 0 || (code = convert((SwrContext *)*resampler, from, to)) < 0)
		err = ffmpeg_fail(code, "it cannot be resampled");
	ffmpeg_end();
	return err;
}

#else

void sound_resampler_free(struct sound_resampler *resampler)
{
}

int sound_resample(struct sound_resampler **resampler, struct samples from, struct samples to)
{
	return fail_without_ffmpeg();
}

#endif
