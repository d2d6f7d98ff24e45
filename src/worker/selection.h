/* Gathers what an order needs to know from the options and the dataset: subsets and weights. */
#pragma once

#include "dataset/dataset.h"
#include "order/order.h"

struct selection {
	struct order_data data;
	byte_vec subset, weights, sample_weights;
	offset_vec source_ends, chunk_ends;
};

/* On failure it still needs freeing. */
int selection_read(struct selection *selection, const struct dataset *dataset,
		   const struct opener *opener);
void selection_free(struct selection *selection);
