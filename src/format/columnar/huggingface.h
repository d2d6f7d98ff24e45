/* What Hugging Face's datasets put in Parquet and Arrow files. */
#pragma once

#include "format/columnar/leaf.h"

/* Keeps the description, if this is its entry in the file's metadata. */
int huggingface_take_metadata(struct columnar_file *file, const uint8_t *key, size_t key_size,
			      const uint8_t *value, size_t value_size);

/* An Image, Audio or Video is a struct of `bytes` and `path`. The bytes get the struct's name. */
void huggingface_name_media(struct columnar_file *file);

/* Appends a ClassLabel's names, each with a NUL. */
int huggingface_add_classes(const struct columnar_file *file, const struct leaf *leaf,
			    byte_vec *names);
