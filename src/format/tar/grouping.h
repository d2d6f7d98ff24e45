/* Finds archives whose names or order would give samples that are only parts of the real ones. */
#pragma once

#include "format/tar/names.h"

struct tar_group {
	uint64_t start; /* of its first file's header */
	struct tar_name name;
	size_t first, count; /* in `members` */
};

/* Who is in each sample that a scan has passed. A zeroed one is empty. */
struct tar_grouping {
	VEC(struct tar_group) groups;
	VEC(uint32_t) members; /* the field of each file */
};

int tar_grouping_begin_sample(struct tar_grouping *grouping, uint64_t start,
			      const struct tar_key *key);
int tar_grouping_add_member(struct tar_grouping *grouping, uint32_t field);

/* Fails, naming the files and the cause. The schema must be finished. */
int tar_grouping_check(struct tar_grouping *grouping, const struct tar_schema *schema,
		       struct scanner *scanner);

void tar_grouping_free(struct tar_grouping *grouping);
