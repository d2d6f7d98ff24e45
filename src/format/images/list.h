/* Lists of files. */
#pragma once

#include "format/scanner.h"
#include "format/shard.h"

/* Appends its sorted classes, if its labels are names. It looks at none of the listed files. */
int list_find_classes(struct scanner *scanner, string_vec *classes);

/* Refuses a list whose `classes`, its own, look like numbers of which some were mistyped. */
int list_check_classes(const struct shard *shard, char *const *classes);
