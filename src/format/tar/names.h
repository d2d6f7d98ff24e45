/* What the names in an archive say about its files. */
#pragma once

#include "format/tar/tar.h"

#define TAR_IF_MEANT "or set format=tar if that is meant"

/* A key taken apart: "masks/7_m" has the subject "7" and the series "masks/_m". */
struct tar_name {
	uint64_t key_hash, subject_hash, series_hash;
	uint32_t annotation_words; /* such as "mask" and "label", in its folders too */
	bool is_note;		   /* as README and labels are */
};

struct tar_name tar_name_of(const struct tar_key *key);

/* What a field has before its file type: 4 for "seg.png", and 0 for "png" or "txt.gz". */
size_t tar_stem_length(const char *field);

bool tar_same_stem(const char *field, const char *other);

/* Whether it is of a file type that people describe a dataset in. */
bool tar_is_document(const char *field);

/* Blames the dot in a file's base name. */
int tar_fail_dotted(const char *path);
