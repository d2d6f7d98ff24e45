/* The folders or lists that a dataset is split into, such as train/ and val/. */
#pragma once

#include <limits.h>

#include "base/text.h"
#include "base/vec.h"

bool is_split_name(const char *name);

/* Those of its words that name splits, in lower case and with spaces between. */
struct phrase split_words(const char *name);

/* Whether one of those is `word` or, unless `exactly`, means the same: val and dev do. */
bool mentions_split(const char *name, const char *word, bool exactly);

/* Whether it has no words but those such as "images" and "data", which tell nothing apart. */
bool is_plain_name(const char *name);

/* Appends the sorted classes of a file or folder that may be a training split, if it has any. */
typedef int class_lister(const void *context, const char *path, string_vec *classes);

/* One of the names, if all are those of splits or two are like train2017 and val2017. Or NULL. */
const char *find_split(const char *const *names, size_t count);

/*
 * Replaces the classes of val/ with those of the train/ beside it, which it names in `training`; or
 * those of seg_test/images/ with seg_train/images/'s, and the like. Returns 1, or 0 if none has
 * these classes. `split` is absolute.
 */
int take_training_classes(const char *split, string_vec *classes, char training[PATH_MAX]);
int take_training_classes_by(class_lister *lister, const void *context, const char *split,
			     string_vec *classes, char training[PATH_MAX]);
