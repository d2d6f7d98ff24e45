/* Compressed copies and backups, which a folder or a glob sweeps up with their originals. */
#pragma once

#include "dataset/sources/source.h"

/* Fails if two of the sources from `first` on are named as copies of one file. */
int refuse_copies(const source_vec *sources, size_t first);
