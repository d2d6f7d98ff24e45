/* How long each sample's audio lasts. The index keeps that as its length, in milliseconds. */
#pragma once

#include "dataset/table.h"

/* Stands for length_field when the files themselves are measured. */
#define DURATIONS "__duration__"

/* Opens every file. A shard that seems to have no audio is left without. */
int durations_measure(struct scanner *scanner, struct shard *shard);
int durations_gather(const table_vec *tables, length_vec *lengths);

/* Rounds up, so that a batch is never over its budget. Anything that is no duration gives 0. */
uint32_t to_milliseconds(double seconds);
