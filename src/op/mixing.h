/* Mixup and CutMix over a batch, as timm's Mixup does them: row i goes with the i'th from the end.
 */
#pragma once

#include "op/rng.h"
#include "simd/resampling.h"

struct mixer {
	double alpha, p;
};

struct mixing {
	struct mixer mixup, cutmix; /* zeroed if not given; a `p` below 0 is still to be settled */
	uint32_t num_classes;	    /* 0 if it isn't given */
	double smoothing;
};

/* Those that weren't given a chance share what the others leave. */
int mixing_settle(struct mixing *mixing);

/* Mixes `rows` images, which `images` describes. Returns the share that each keeps of its own. */
double mix_images(const struct mixing *mixing, const struct tensor *images, size_t rows,
		  struct rng *rng);

/* Writes `num_classes` numbers. */
void mix_labels(const struct mixing *mixing, int64_t own, int64_t other, double share, float *to);
