/* Each archive is scanned by itself, which can't show a sample in two, nor how many there are. */
#pragma once

#include "dataset/table.h"

/*
 * Refuses archives that begin or end with parts of one sample, or with several merged into one.
 * `files` are the dataset's.
 */
int tar_check_seams(const struct table *table, const file_vec *files, const struct opener *opener);
