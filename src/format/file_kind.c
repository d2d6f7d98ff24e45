#include "format/file_kind.h"

#include "format/words.h"

/* Those that cannot be decoded count too, since leaving them out would shorten the epoch. */
static const char *const *const extensions[] = {
	[FILE_IMAGE] = WORDS("jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "gif", "avif",
			     "ppm", "pgm", "pbm", "pnm", "jfif", "jpe", "jif", "pjpeg", "apng",
			     "heic", "heif", "jxl", "jp2", "j2k", "j2c", "jpf", "jpx", "hif", "mpo",
			     "dib", "tga", "ico", "pcx", "qoi", "dng"),
	[FILE_AUDIO] = WORDS("wav", "flac", "mp3", "ogg", "opus", "m4a", "oga", "aac", "aif",
			     "aiff", "aifc", "au", "caf", "w64", "wave", "sph", "wma", "mka", "m4b",
			     "weba", "amr", "ac3", "ape", "wv", "mp2"),
	[FILE_VIDEO] = WORDS("mp4", "mkv", "webm", "avi", "mov", "m4v", "mpg", "mpeg", "ts", "mts",
			     "m2ts", "flv", "wmv", "ogv", "3gp", "vob", "mxf"),
};

static enum file_kind kind_of_extension(const char *extension)
{
	struct word lower = lower_case(extension, strlen(extension));
	enum file_kind kind = FILE_IMAGE;

	while (kind < FILE_OTHER && !is_one_of(lower.text, extensions[kind]))
		kind++;
	return kind;
}

enum file_kind file_kind_of(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot ? kind_of_extension(dot + 1) : FILE_OTHER;
}

const char *file_kind_name(enum file_kind kind)
{
	return kind == FILE_AUDIO ? "audio" : kind == FILE_VIDEO ? "video" : "image";
}

static bool is_doubtful(const char *extension)
{
	return is_one_of(lower_case(extension, strlen(extension)).text, WORDS("ts", "mts", "au"));
}

bool has_doubtful_extension(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && is_doubtful(dot + 1);
}

bool field_is_extension(const char *name, enum file_kind kind)
{
	return kind_of_extension(name) == kind;
}

/* "audio", "wav", "clean.audio", "clean.wav" or "audio.bytes". */
static bool is_named_for(const char *name, enum file_kind kind)
{
	size_t length = strlen(name) - (text_ends_with(name, ".bytes") ? strlen(".bytes") : 0);
	const char *last = (const char *)memrchr(name, '.', length) ?: name - 1;
	struct word word = lower_case(last + 1, (size_t)(name + length - last - 1));

	return same_text(word.text, file_kind_name(kind)) || field_is_extension(word.text, kind);
}

enum suit field_suits(const char *name, enum file_kind kind)
{
	if (is_named_for(name, kind))
		return is_doubtful(name) || has_doubtful_extension(name) ? SUITS_PERHAPS
									 : SUITS_BY_NAME;
	if (kind == FILE_AUDIO && is_named_for(name, FILE_VIDEO))
		return SUITS_PERHAPS;
	return is_one_of(name, WORDS("txt", "json")) ? SUITS_NOT : SUITS_AS_BYTES;
}
