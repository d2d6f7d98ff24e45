/*
 * A columnar file is several sources. Its own shard has no fields: it counts the rows, and its
 * notes list the leaves. Each leaf that is wanted is a part of it, with its own index and, unless
 * its rows lie whole in the file, its own copy.
 */
#pragma once

#include "format/columnar/leaf.h"

/* On failure it still needs closing. */
int columnar_open(struct scanner *scanner, const struct columnar_ops *ops, bool needs_rows,
		  struct columnar_file **file);
void columnar_close(struct columnar_file **file);

/* For format_ops. */
int columnar_index(struct scanner *scanner, struct shard *shard);
