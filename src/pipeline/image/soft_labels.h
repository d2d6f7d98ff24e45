/* The field of labels, under mixup, cutmix and soft_labels. */
#pragma once

#include "batch/draft.h"
#include "op/augment/mixing.h"

struct soft_labels {
	struct mixing mixing;
	long column, output; /* NO_FIELD without those ops */
};

int soft_labels_bind(struct soft_labels *it, struct schema *schema, const struct mixing *mixing);
int soft_labels_check(const struct soft_labels *it, const struct draft *draft, size_t row);

/* Mixes the batch's images too. */
void soft_labels_write(const struct soft_labels *it, struct draft *draft,
		       const struct tensor *images);
