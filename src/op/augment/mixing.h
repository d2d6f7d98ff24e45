/* Mixup and CutMix over a batch, as in timm: row i goes with the i'th from the end. */
#pragma once

#include "op/op.h"

/* Those that weren't given a chance share what the others leave. */
int mixing_settle(struct mixing *mixing);

/* Mixes `rows` images, which `images` describes. Returns the share that each keeps of its own. */
double mix_images(const struct mixing *mixing, const struct tensor *images, size_t rows,
		  struct rng *rng);

/* Writes `num_classes` numbers. */
void mix_labels(const struct mixing *mixing, int64_t own, int64_t other, double share, float *to);
