#include "codec/media/ffmpeg.h"

#ifdef HAS_FFMPEG

#include "base/text.h"

struct ffmpeg ff;

static _Thread_local struct {
	unsigned depth;
	const void *context;
	char text[160];
} complaint;

PRINTF_LIKE(3, 0) static void on_log(void *context, int level, const char *format, va_list values)
{
	if (!complaint.depth) {
		ff.av_log_default_callback(context, level, format, values);
	} else if (level <= AV_LOG_ERROR) {
		complaint.context = context;
		vsnprintf(complaint.text, sizeof(complaint.text), format, values);
		complaint.text[strcspn(complaint.text, "\n")] = '\0';
	}
}

static void set_up(void)
{
	ff.av_log_set_callback(on_log);
}

#define FUNCTION(function) { #function, (void *)&ff.function },

int ffmpeg_load(void)
{
	static const struct library_function functions[] = { FFMPEG_FUNCTIONS(FUNCTION){ 0 } };
	static struct library library = { "audio and video", AVFORMAT_SONAME, functions, set_up };

	return library_load(&library);
}

void ffmpeg_begin(void)
{
	errno = 0;
	complaint.depth++;
	complaint.context = NULL;
	*complaint.text = '\0';
}

void ffmpeg_end(void)
{
	complaint.depth--;
}

bool ffmpeg_has_complained(const void *context)
{
	bool has = complaint.context == context;

	complaint.context = NULL;
	return has;
}

int ffmpeg_fail(int code, const char *what)
{
	/* FFmpeg gives the same code when it refuses a size that a damaged file claims. */
	bool is_out_of_memory = code == AVERROR(ENOMEM) && errno == ENOMEM;

	if (!*complaint.text)
		ff.av_strerror(code, complaint.text, sizeof(complaint.text));
	error_set("%s: %s", what, text_trim(complaint.text));
	*complaint.text = '\0';
	return is_out_of_memory ? -ENOMEM : -EBADMSG;
}

#endif
