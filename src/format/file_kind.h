/* What a sample's own file, or a field of such files, holds, as far as its name tells. */
#pragma once

#include "base/util.h"

/* The cache's keys have these numbers. */
enum file_kind {
	FILE_IMAGE,
	FILE_AUDIO,
	FILE_VIDEO,
	FILE_OTHER,
};

enum file_kind file_kind_of(const char *path);

static inline bool has_sample_extension(const char *path)
{
	return file_kind_of(path) != FILE_OTHER;
}

/* Of a name in a folder. A hidden file is no sample. */
static inline enum file_kind sample_kind_of(const char *name)
{
	return *name == '.' ? FILE_OTHER : file_kind_of(name);
}

/* The field that such files make. Any other is taken for an image. */
const char *file_kind_name(enum file_kind kind);

/* One that as often means something else: a timestamp, TypeScript or Australia. */
bool has_doubtful_extension(const char *path);

/* As a tar archive's fields are named: "jpg". */
bool field_is_extension(const char *name, enum file_kind kind);

/* How well a field of bytes suits the audio or video ops. The highest is taken. */
enum suit {
	SUITS_NOT,
	SUITS_AS_BYTES,
	SUITS_PERHAPS, /* by a doubtful name, or as a video's soundtrack */
	SUITS_BY_NAME,
};

enum suit field_suits(const char *name, enum file_kind kind);
