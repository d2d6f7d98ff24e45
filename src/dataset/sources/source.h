/* One file or folder of a dataset. */
#pragma once

#include "format/scanner.h"

#define SOURCE_NAME_MAX 64

struct source {
	char *name;	  /* "" unless given as NAME=PATH */
	char *path;	  /* absolute */
	char *secret;	  /* of its URL, or NULL: see remote/remote.h */
	char *part;	  /* or NULL; parts follow their whole: see format/part.h */
	uint32_t spec;	  /* which of those that the user gave */
	byte_vec images;  /* named one by one, below `path`; each ends in NUL: see image_run.h */
	bool is_listed;	  /* the user named it, and so chose its place */
	bool is_metadata; /* of a folder of images, whose rows name them */
	bool known;	  /* it has been opened, and must still be what `identity` says */
	struct file_identity identity;
	enum file_kind kind; /* of the files in a folder, or of those that metadata names */
};

typedef VEC(struct source) source_vec;

int sources_add(source_vec *sources, const char *name, const char *path);
void sources_free(source_vec *sources);
