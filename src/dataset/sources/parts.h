/* Finds the parts that sources need: the leaves that are wanted, and the files that rows name. */
#pragma once

#include "dataset/sources/source.h"

/* Puts each source's parts after it. */
int parts_add(source_vec *sources, const struct opener *opener);

struct column_name {
	char text[FIELD_NAME_MAX];
};

/* Under NAME=PATH, a file's lone leaf is NAME, and any other NAME.leaf. */
struct column_name leaf_column_name(const char *source_name, const char *leaf, bool is_lone);

/* Whether `name` is `group`, a dot and more, in any case. */
bool name_is_within(const char *name, const char *group);
