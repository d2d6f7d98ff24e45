/* Runs the image ops and the plugin over a batch that has been collated, on its threads. */
#pragma once

#include "pipeline/assembly.h"

/* Is told of each damaged row, with the last error saying why. Returns 0 to go on. */
typedef int damage_handler(void *context, size_t row);

/*
 * Without a handler, damage is an error. Returns 0 also if the batch has proved too small, which
 * assembly_finish() will say. `alone` keeps to one thread, so that a crash has one suspect.
 */
int assembly_transform(struct assembly *assembly, struct progress *progress, bool alone,
		       damage_handler *on_damage, void *context);
